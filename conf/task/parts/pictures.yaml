# @package _global_
defaults:
  - stored_data@_global_
  - /data: stored
  - /extractor: auto

checkpoint: ???
ensemble: null # more checkpoints that work together with it, such as [run2,run3]
ensemble_weights: null # one for the checkpoint and each of those; equal by default
imports: [] # the modules that define a captioner of your own
images: null # a picture, a folder of them, or a corpus; by default the checkpoint's corpus
boxes: null # for a model that was trained on given boxes
device: auto # a CUDA GPU if there is one; or cpu, cuda:1, mps
batch_images: 8
draw: true # the words that name a class; or nouns, all or false
skip_bad: false
