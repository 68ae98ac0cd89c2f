# Apart from config.yaml, whose own overrides would beat an experiment's.
defaults:
  - override hydra/launcher: pool
