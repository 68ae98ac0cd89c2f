# @package _global_
defaults:
  - /logger: wandb
  - _self_

task: report
runs: ???
out: null
baseline: null
split: null
columns: null
shared_images: false
against: null
image_ids: null
miss: null
examples: 12
images: null
max_pictures: 1000
resamples: 2000
