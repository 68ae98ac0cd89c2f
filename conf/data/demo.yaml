# @package _global_
# Synthetic pictures, drawn from a seed.
defaults:
  - parts/loading@data
  - _self_
  - override /size: tiny

data:
  _target_: groundtell.datamodules.demo.module.DemoModule
  train_images: 1600
  val_images: 200
  test_images: 200
  demo_seed: 0
