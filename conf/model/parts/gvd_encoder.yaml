# @package _global_
family: ${size.cvae}
model:
  appearance_size: ${family.appearance_size}
  location_size: ${family.location_size}
  detector_weights: null
