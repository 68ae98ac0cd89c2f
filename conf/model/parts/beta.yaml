# @package _global_
# The weight of an ELBO's KL term over time.
beta_clip: ${family.beta_clip}
beta_rise_epochs: ${family.beta_rise_epochs}
beta_rise_steps: null
beta_target_kl: null
callbacks:
  beta:
    _target_: groundtell.callbacks.beta.BetaSchedule
    clip: ${beta_clip}
    rise_epochs: ${beta_rise_epochs}
    rise_steps: ${beta_rise_steps}
    target_kl: ${beta_target_kl}
