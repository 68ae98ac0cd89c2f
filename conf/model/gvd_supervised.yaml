# @package _global_
# The upper bound, and the only model that trains on ground-truth boxes.
defaults:
  - gvd
  - _self_

model:
  _target_: groundtell.lightning_modules.rivals.GvdSupervisedModule
  self_attention: true
  box_weight: 0.1
