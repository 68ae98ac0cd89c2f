# @package _global_
# GVD-CVAE with word evidence. docs/models.md says where it departs from the paper, and why.
defaults:
  - gvd_cvae_literal
  - _self_

model:
  estimator: auto # the exact expectation, or Gumbel samples if one of the next two is given
  samples: ${family.samples}
  temperature: ${family.temperature}
  decoder_evidence: 1.5
  posterior_evidence: 2.5
  clipped_words: groundable
  latent_words: groundable
  predict_by: mean
  inference: prefix
  quick_dropout: true
trainer:
  max_epochs: ${family.gvd_cvae_epochs}
