# @package _global_
defaults:
  - parts/schedule@_global_
  - _self_

family: ${size.updown}
model:
  _target_: groundtell.lightning_modules.updown.UpDownModule
  object_size: ${family.object_size}
  projection: linear # or mlp
  one_hot: false
