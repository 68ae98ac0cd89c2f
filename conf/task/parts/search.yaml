# @package _global_
search:
  sample: false
  temperature: 1.0
  top_k: null
  top_p: 1.0
  seed: 0
  length_penalty: 0.0
  length_form: power
  no_repeat_ngram: 0
  groups: 1
  diversity: 0.5
