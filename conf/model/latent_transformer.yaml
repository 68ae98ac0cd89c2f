# @package _global_
# The same body, with a latent region behind each word.
defaults:
  - transformer
  - parts/beta@_global_
  - _self_

model:
  _target_: groundtell.lightning_modules.transformer.LatentTransformerModule
  attention_size: ${family.attention_size}
  layers_see: regions
  elbo_weight: 0.5 # λ
  estimator: marginal # or exact: the ELBO, with its expectation in closed form
  decoder_evidence: 1.5
