# @package _global_
# Our best grounded captioner, which docs/transformers.md explains. It trains on no true box.
defaults:
  - override /model: latent_transformer
  - override /scheduler: cosine

model:
  reads_boxes: true
  global_tokens: 4
  presence: true
  global_presence: true
  shared_words: true
optim:
  lr: ${family.best_lr}
trainer:
  max_epochs: ${family.best_epochs}
self_critical:
  epochs: ${family.best_rewarded_epochs}
  lr: ${family.best_rewarded_lr}
  class_reward: 0.15
  rare_bonus: ${family.best_rare_bonus}
stages: # its reward is part of the recipe, so fine-tuning from start_from= runs both
  - name: likelihood
  - name: self_critical
    epochs: ${self_critical.epochs}
    module: {_target_: groundtell.lightning_modules.self_critical.SelfCriticalModule}
    changes:
      callbacks: {beta: null}
rare_bonus: ${family.best_rare_bonus}
search:
  no_repeat_ngram: 2
pointing:
  box_prior: true
  expected_iou: true
  plural_union: true
  detector: true
