# @package _global_
defaults:
  - parts/scoring@_global_
  - parts/search@_global_
  - parts/training@_global_
  - parts/stages@_global_
  - /optimizer: adam
  - /scheduler: step
  - /trainer: default
  - /callbacks: default
  - /logger: wandb
  - /losses: none
  - /size: small
  - /model: gvd_cvae
  - /data: demo
  - _self_

task: train
seed: 1
out: null
beam_size: 1
monitor: val/cider
monitor_mode: null
metrics: {}
extra_scores: []
evaluate_on: [val, test]
same_code: false
retrain: false
gpu_tuning: true
compile: auto
cuda_graphs: auto
tf32: auto
fused_lstm: auto
float64_sums: false
hints: # for a key that begins so, where the config has none that does
  beta_: this model has no β (model=gvd_cvae has)
