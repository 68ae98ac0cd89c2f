# @package _global_
defaults:
  - parts/pictures@_global_
  - _self_

task: ground
sentences: ??? # any caption file; for one picture, also plain lines
alignment: null # by default the model's own
out: runs/ground
