# @package _global_
scorer: groundtell # or pycocoevalcap: its own tokeniser, BLEU, ROUGE-L and CIDEr
scoring:
  meteor: final # final, always (every epoch too) or never
  spice: final
  java: java # the program that runs them
  timeout: 1800 # seconds that one Java scorer may take
  spice_models: null # the folder of CoreNLP 3.6.0's jars; by default in the user's cache
  download: false # fetch those jars if they are missing
