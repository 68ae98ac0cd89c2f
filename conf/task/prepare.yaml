# @package _global_
defaults:
  - /extractor: auto
  - _self_

task: prepare
captions: ???
features: null
images: null
splits: null
boxes: null
annotations: null
references: null
classes: null
detections: null
label_names: null
word_vectors: null
text_encoder: null
image_encoder: null
global_word_vectors: null
extras: {}
out: corpus.h5
match_by:
  features: null
  images: null
  splits: null
  boxes: null
  detections: null
  annotations: null
  references: null
  extras: null
image_column: null
caption_columns: null
caption_lists: auto
box_format: null
ambiguous_words: skip
seed: 0
val_share: 0.1
test_share: 0.1
tokenizer: null
min_count: 4
min_score: null
skip_bad: false
batch_images: null
cache: null
