# @package _global_
# The exact marginal likelihood in the place of the ELBO: no inference network and no β.
defaults:
  - soft_attention
  - _self_

model:
  elbo_weight: 0.5
  estimator: marginal
