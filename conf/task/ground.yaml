# @package _global_
defaults:
  - parts/pictures@_global_
  - _self_

task: ground
sentences: null
phrases: null
alignment: null
match_by:
  sentences: null
caption_columns: null
image_column: null
caption_lists: auto
out: runs/ground
