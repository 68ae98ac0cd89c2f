# @package _global_
scorer: groundtell
scoring:
  meteor: final
  spice: final
  java: java
  timeout: null
  spice_models: null
  download: false
