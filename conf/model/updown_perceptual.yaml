# @package _global_
defaults:
  - updown
  - override /losses: perceptual
