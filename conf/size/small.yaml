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
  epochs: 8
  patience: 3
  beta_rise_epochs: 1
updown:
  hidden_size: 128
  embedding_size: 128
  attention_size: 64
  object_size: 128
  decay_every: 600
  epochs: 8
  patience: 2
