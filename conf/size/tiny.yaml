# For the demo set.
defaults:
  - small
  - _self_

cvae:
  hidden_size: 64
  embedding_size: 32
  attention_size: 32
  appearance_size: 64
  location_size: 16
  dropout: 0.1
  lr: 3e-3
  decay_every: 3
  epochs: 8
  gvd_cvae_epochs: 8
  patience: 8
  warm_up_epochs: 2
  epochs_after_warm_up: 6
  lr_after_warm_up: 3e-3
  matcher_epochs: 2
  sub_graphs: 20
  plus_rewarded_epochs: 0 # the demo set has no rare class
  plus_rare_bonus: 0.0
updown:
  hidden_size: 64
  embedding_size: 32
  attention_size: 32
  object_size: 64
  dropout: 0.1
  lr: 3e-3
  decay_every: 240
  epochs: 8
  patience: 8
transformer:
  hidden_size: 64
  feed_forward_size: 128
  region_dropout: 0.1
  attention_size: 32
  warm_up_steps: 20
  epochs: 8
  patience: 8
  best_epochs: 8
  best_rewarded_epochs: 0
  best_rare_bonus: 0.0
