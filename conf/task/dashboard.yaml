# @package _global_
task: dashboard
logger:
  project: groundtell
  entity: null
