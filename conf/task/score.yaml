# @package _global_
defaults:
  - parts/scoring@_global_
  - _self_

task: score
predictions: ??? # COCO results, or the official grounding submission format
references: ??? # COCO captions, Karpathy's JSON, official grounding references, or a corpus
splits: null # which images are in which split, where the references do not say
split: null # by default the split that holds the predicted images
mode: auto # for groundings: given or generated sentences
out: runs/score
