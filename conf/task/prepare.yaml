# @package _global_
defaults:
  - /extractor: auto
  - _self_

task: prepare
captions: ???
features: null # or extract them from images=
images: null # a folder of pictures; beside features=, for the report alone
splits: null # by default the captions' own, or by each image's name and the seed
boxes: null # Entities' XML, a folder of box arrays, or boxes to pool from images=
annotations: null # ground-truth boxes for words or phrases, to score grounding against
references: null # captions to score against, if not those of captions=; any caption file
classes: null # the groundable classes, one a line
detections: null # labelled boxes that label the regions by overlap
label_names: null # names for the labels of features= or of detection results
word_vectors: null # .npz with the detector's vector for each word; OWL-ViT's are computed
text_encoder: null # the OWL-ViT that made features=, to compute a vector for any word or phrase
extras: {} # per-image inputs, each as NAME: {_target_: a reader, and its arguments}
out: corpus.h5
match_by: # where two kinds of name fit a file: id, cocoid, imgid or file_name
  features: null
  images: null
  splits: null
  boxes: null
  detections: null
  annotations: null
  references: null
  extras: null
caption_columns: null # such as [english,second]; by default found by their names
caption_lists: auto # whether a list of texts is an image's captions, or one caption's tokens
box_format: null # of annotations=: xyxy, xywh or cxcywh; by default told by the columns' names
ambiguous_words: skip # or union: for a word that several ground-truth boxes could belong to
seed: 0 # of the split
val_share: 0.1 # of a seeded split; 0 for no validation split
test_share: 0.1
tokenizer: null # ptb, neuraltalk or given; by default ptb, and given for GVD's files
min_count: 4 # times a word must occur in the training split
min_score: null # keep regions that score above it; 0.2 for GVD's bundle
skip_bad: false
batch_images: 8 # pictures extracted at once
cache: null # keeps extracted features, so that a second try goes on; <out>.cache
