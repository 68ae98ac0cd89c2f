# @package _global_
task: export
checkpoint: ???
imports: []
out: ???
