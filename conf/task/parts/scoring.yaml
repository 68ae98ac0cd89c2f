# @package _global_
scorer: groundtell
scoring:
  meteor: final
  spice: final
  java: java
  timeout: null
  spice_models: null
  download: false
  clipscore: never
  clip_model: openai/clip-vit-base-patch32
