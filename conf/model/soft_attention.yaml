# @package _global_
# GVD-CVAE's baseline: λ = 0.
defaults:
  - parts/schedule@_global_
  - _self_

family: ${size.cvae}
model:
  _target_: groundtell.lightning_modules.gvd_cvae.GvdCvaeModule
  appearance_size: ${family.appearance_size}
  location_size: ${family.location_size}
  elbo_weight: 0.0 # λ
  detector_weights: null
