# @package _global_
defaults:
  - parts/pictures@_global_
  - parts/search@_global_
  - _self_

task: caption
split: test
beam_size: 1
search:
  no_repeat_ngram: null
n_best: 1
out: runs/caption
