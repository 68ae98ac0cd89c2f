# What Hydra's launcher composes for a job of `sweep=NAME`, whose settings are known already.
defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

job: ???

hydra:
  output_subdir: null
  job:
    chdir: false
  sweep:
    subdir: .
