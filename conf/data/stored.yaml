# @package _global_
# For a checkpoint: the data that it was trained on, or the corpus at data.path.
data:
  path: null
  max_words: null
  eval_batch_images: auto
  resident: auto
  workers: null
