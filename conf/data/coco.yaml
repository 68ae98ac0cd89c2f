# @package _global_
# MSCOCO with the published sizes and schedule. docs/papers.md prepares the file.
defaults:
  - corpus
  - _self_
  - override /size: paper

data:
  batch_images: 20
  max_words: 16
