# @package _global_
task: prepare
captions: ???
features: null
splits: null
classes: null
out: corpus.h5
tokenizer: ptb
min_count: 4
