# @package _global_
defaults:
  - parts/scoring@_global_
  - parts/search@_global_
  - /trainer: default
  - /callbacks: evaluation
  - parts/stored_data@_global_
  - /data: stored
  - /system: auto
  - _self_

task: evaluate
checkpoint: null
ensemble: null
ensemble_weights: null
imports: []
metrics: {}
extra_scores: []
split: test
images: null
predictions: null
prediction_column: null
cache: null
name: null
beam_size: 1
search:
  no_repeat_ngram: null
pointing:
  box_prior: null
  expected_iou: null
  plural_union: null
  detector: null
rare_bonus: null
out: null
