# @package _global_
defaults:
  - /size: small

# What a data preset would take from a model. Here the checkpoint decides.
family:
  batch_images: 16
  max_words: null
