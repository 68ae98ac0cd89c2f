# As published. Each model reads its family's entry.
cvae:
  hidden_size: 1024
  embedding_size: 512
  attention_size: 512
  appearance_size: 2048
  location_size: 300
  dropout: 0.5
  lr: 5e-4
  decay: 0.8
  decay_every: 3
  decay_unit: epoch
  epochs: 40
  gvd_cvae_epochs: ${.epochs}
  batch_images: 16
  max_words: 20
  beta_clip: 0.2
  samples: 10
  temperature: 0.8
  # The paper is silent on these three. The clip is GVD's.
  gradient_clip: 0.1
  patience: 40
  beta_rise_epochs: 4
  anneal_epochs: 4 # the rise in the ablation's rows that have one
  # The rival systems share this entry. These are their stages.
  warm_up_epochs: 30
  epochs_after_warm_up: 10
  lr_after_warm_up: 1e-4
  matcher_epochs: 30
  matcher_lr: 2e-4
  sub_graphs: 1000
  self_critical_epochs: 20
  plus_rewarded_epochs: 2 # this and the next three are gvd_cvae_plus's, chosen at size=small
  plus_rewarded_lr: 5e-5
  plus_policy_bonus: 0.6
  plus_rare_bonus: 0.6
  self_critical_lr: 5e-5
updown:
  hidden_size: 512
  embedding_size: 512
  attention_size: 512
  object_size: 512
  dropout: 0.2
  lr: 2e-3
  decay: 0.8
  decay_every: 6000
  decay_unit: step
  epochs: 200 # a bound: early stopping ends the run
  batch_images: 20
  max_words: 16
  gradient_clip: 1.0
  patience: 10
  self_critical_lr: 5e-5
transformer:
  hidden_size: 512
  heads: 8
  feed_forward_size: 2048
  encoder_layers: 6
  decoder_layers: 6
  dropout: 0.1
  region_dropout: 0.5
  lr: 3.125e-4 # the peak, (512 · 20,000)^-0.5
  warm_up_steps: 20000
  decay: 0.5 # these three are for scheduler=step
  decay_every: 3
  decay_unit: epoch
  epochs: 15
  patience: 15
  batch_images: 10
  max_words: 20
  self_critical_lr: 5e-6
  # For +experiment=best. They were chosen at size=small, and are untried at this size.
  best_epochs: ${.epochs}
  best_lr: 2e-4
  best_rewarded_epochs: 1
  best_rewarded_lr: 1e-5
  best_rare_bonus: 0.6
  # These are ours. The last three are the latent region's.
  gradient_clip: 1.0
  attention_size: 512
  beta_clip: 0.2
  beta_rise_epochs: 4
