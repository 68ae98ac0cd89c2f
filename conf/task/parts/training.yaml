# @package _global_
start_from: null
label_smoothing: 0.0
scheduled_sampling:
  most: 0.0
  increase: 0.05
  every: 5
self_critical:
  epochs: 0
  lr: ${oc.select:family.self_critical_lr,5e-5}
  samples: 5
  temperature: ${oc.select:family.self_critical_temperature,1.0}
  class_reward: 0.0
  rare_bonus: 0.0
  baseline: samples
pointing:
  box_prior: false
  expected_iou: false
  plural_union: false
  detector: false
rare_bonus: 0.0
