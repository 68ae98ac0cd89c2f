# @package _global_
# The equations as published: no word evidence, and one β for all words.
defaults:
  - soft_attention
  - parts/beta@_global_
  - _self_

model:
  elbo_weight: 0.5
  estimator: gumbel # or exact: the expectation in closed form
  samples: 10
  temperature: 0.8
  predict_by: auto # decodes as it trains: here at the mean region, as its cross-entropy does
