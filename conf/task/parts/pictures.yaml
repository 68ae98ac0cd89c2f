# @package _global_
defaults:
  - stored_data@_global_
  - /data: stored
  - /extractor: auto
  - /system: auto

checkpoint: null
ensemble: null
ensemble_weights: null
imports: []
images: null
boxes: null
device: auto
batch_images: null
draw: true
cache: null
skip_bad: false
