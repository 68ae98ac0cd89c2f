# @package _global_
# Our best weakly supervised grounder. sweeps/plus_ablation.yaml takes it apart.
defaults:
  - gvd_cvae_marginal
  - _self_

model:
  _target_: groundtell.lightning_modules.gvd_cvae.GvdCvaePlusModule
  decoder_evidence: 1.5
  quick_dropout: true
  context: true
  prior_share: 0.25
  prototypes: null
pointing:
  box_prior: true
  expected_iou: true
  plural_union: true
rare_bonus: ${family.plus_rare_bonus}
self_critical:
  epochs: ${family.plus_rewarded_epochs}
  lr: ${family.plus_rewarded_lr}
  class_reward: 0.08
  rare_bonus: ${family.plus_policy_bonus}
stages: # its reward is part of the recipe, so fine-tuning from start_from= runs both
  - name: likelihood
  - name: self_critical
    epochs: ${self_critical.epochs}
    module: {_target_: groundtell.lightning_modules.self_critical.SelfCriticalModule}
