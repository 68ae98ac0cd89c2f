defaults:
  - cluster
  - perceptual
