# For a laptop CPU and some thousands of images.
defaults:
  - paper
  - _self_

cvae:
  hidden_size: 128
  embedding_size: 128
  attention_size: 64
  appearance_size: 128
  location_size: 32
  dropout: 0.3
  lr: 2e-3
  decay_every: 2
  epochs: 6
  gvd_cvae_epochs: 5
  patience: 3
  beta_rise_epochs: 1
  samples: null # so gvd_cvae takes the exact expectation
  temperature: null
  anneal_epochs: 1
  warm_up_epochs: 3
  epochs_after_warm_up: 3
  lr_after_warm_up: 1.6e-3
  matcher_epochs: 3
  matcher_lr: 2e-3
  sub_graphs: 200
  self_critical_epochs: 1
  self_critical_lr: 2e-4
  plus_rewarded_lr: 3e-4
  self_critical_temperature: 0.4
updown:
  hidden_size: 128
  embedding_size: 128
  attention_size: 64
  object_size: 128
  decay_every: 600
  epochs: 8
  patience: 2
  self_critical_lr: 2e-4
  self_critical_temperature: 0.4
transformer:
  hidden_size: 128
  heads: 4
  feed_forward_size: 256
  encoder_layers: 1
  decoder_layers: 2
  region_dropout: 0.2
  attention_size: 64
  lr: 4e-3
  warm_up_steps: 100
  epochs: 5
  patience: 3
  batch_images: 16
  beta_rise_epochs: 1
  best_epochs: 4
  best_lr: 2.5e-3
  best_rewarded_lr: 2e-4
  self_critical_lr: 1e-4
  self_critical_temperature: 0.4
