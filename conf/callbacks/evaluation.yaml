captions:
  _target_: groundtell.callbacks.captions.CaptionEvaluation
  scorer: ${scorer}
  scoring: ${scoring}
grounding:
  _target_: groundtell.callbacks.grounding.GroundingEvaluation
phrases:
  _target_: groundtell.callbacks.phrases.PhraseEvaluation
metrics:
  _target_: groundtell.callbacks.metrics.MetricEvaluation
  metrics: ${metrics}
posterior:
  _target_: groundtell.callbacks.posterior.PosteriorHealth
  collapse_kl: 0.02
  code_share: 0.0
structure:
  _target_: groundtell.callbacks.structure.StructureEvaluation
  neighbours: 3
  every_epoch: false
  maps: true
  classes: []
sentences:
  _target_: groundtell.callbacks.sentences.SentenceRecorder
gallery:
  _target_: groundtell.callbacks.gallery.Gallery
  images: 12
  curves: true
