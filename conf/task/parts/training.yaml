# @package _global_
start_from: null # a checkpoint or export of the same model, on any corpus, to start from
label_smoothing: 0.0
scheduled_sampling: # the probability is min(increase · ⌊epoch / every⌋, most)
  most: 0.0
  increase: 0.05
  every: 5
self_critical: # a second stage, on the CIDEr-D of sampled captions
  epochs: 0
  lr: ${oc.select:family.self_critical_lr,5e-5}
  samples: 5
  temperature: ${oc.select:family.self_critical_temperature,1.0} # of the policy that is sampled
  class_reward: 0.0 # for naming the rare classes that the references name
  rare_bonus: 0.0 # in the policy that is sampled
  baseline: samples # the other samples' mean reward, or greedy
pointing: # how an alignment becomes a box; all are off in the papers
  box_prior: false
  expected_iou: false
  plural_union: false
  detector: false
rare_bonus: 0.0 # favours rare classes in decoding; off in the papers
