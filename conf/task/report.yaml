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
images: null
miss: null
examples: 12
pictures: null
max_pictures: 1000
resamples: 2000
