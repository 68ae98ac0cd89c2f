# @package _global_
# A file from task=prepare.
defaults:
  - parts/loading@data
  - _self_

data:
  _target_: groundtell.datamodules.corpus_module.CorpusModule
  path: ???
