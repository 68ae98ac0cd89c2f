# @package _global_
defaults:
  - parts/pictures@_global_
  - _self_

task: caption
split: test # of a corpus
beam_size: 1
out: runs/caption
