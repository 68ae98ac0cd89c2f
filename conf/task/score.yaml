# @package _global_
defaults:
  - parts/scoring@_global_
  - _self_

task: score
predictions: ??? # captions with or without boxes, a grounding submission, or MDETR's ranked boxes
prediction_column: null # the column of the system's captions; by default found by its name
references: ??? # COCO captions, Karpathy's JSON, official grounding references, Entities or a corpus
splits: null # which images are in which split, where the references do not say
split: null # by default the split that holds the predicted images
partial: false # score only the predicted images, if they are part of the split
mode: auto # for groundings: given or generated sentences
box_format: null # for captions with boxes: xyxy, yxyx, xywh or cxcywh
box_scale: null # and pixels, or the number at a picture's far edge, such as 1 or 1000
instances: null # COCO's instances, for CHAIR
synonyms: null # the official scorer's word list; with our own, the scores are chair_*_unofficial
name: null # of the system, in a report; by default its file's
match_by: # where two kinds of name fit a file: id, cocoid, imgid or file_name
  predictions: null
  splits: null
  instances: null
caption_columns: null # such as [english,second]; by default found by their names
caption_lists: auto # whether a list of texts is an image's captions, or one caption's tokens
out: runs/score
