# @package _global_
# Grounded Video Description without ground-truth boxes.
defaults:
  - parts/schedule@_global_
  - parts/gvd_encoder@_global_
  - _self_

model:
  _target_: groundtell.lightning_modules.rivals.GvdModule
  self_attention: false
  class_evidence: 2.5
