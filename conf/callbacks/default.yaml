defaults:
  - evaluation
  - _self_

seeds:
  _target_: groundtell.callbacks.resuming.EpochSeeds
  seed: ${seed}
finite:
  _target_: groundtell.callbacks.resuming.FiniteWeights
learning_rate:
  _target_: pytorch_lightning.callbacks.LearningRateMonitor
early_stopping:
  _target_: groundtell.callbacks.selection.StopEarly
  monitor: ${monitor}
  mode: ${monitor_mode}
  patience: ${patience}
best:
  _target_: groundtell.callbacks.selection.BestCheckpoint
  monitor: ${monitor}
  mode: ${monitor_mode}
last:
  _target_: groundtell.callbacks.resuming.LastCheckpoint
  every_minutes: 10
samples:
  _target_: groundtell.callbacks.samples.Samples
  images: 3
