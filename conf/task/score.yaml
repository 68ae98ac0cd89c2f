# @package _global_
defaults:
  - parts/scoring@_global_
  - /preset: none
  - _self_

task: score
predictions: ???
prediction_column: null
prediction_image_column: null
questions: null
references: ???
splits: null
split: null
partial: false
mode: auto
box_format: null
box_scale: null
images: null
instances: null
synonyms: null
name: null
match_by:
  predictions: null
  splits: null
  instances: null
  images: null
caption_columns: null
image_column: null
caption_lists: auto
out: null
