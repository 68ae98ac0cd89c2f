# @package _global_
defaults:
  - updown
  - override /losses: cluster
