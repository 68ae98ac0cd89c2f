# @package _global_
# Up-Down that sees each object's label and nothing else.
defaults:
  - updown
  - _self_

model:
  one_hot: true
