# @package _global_
# Flickr30k Entities with the published sizes and schedule. docs/papers.md prepares the file.
defaults:
  - corpus
  - _self_
  - override /size: paper

data:
  batch_images: 16
  max_words: 20
