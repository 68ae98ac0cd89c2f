captions:
  _target_: groundtell.callbacks.captions.CaptionEvaluation
  scorer: ${scorer}
  scoring: ${scoring}
  metrics: ${metrics}
  extra_scores: ${extra_scores}
posterior:
  _target_: groundtell.callbacks.posterior.PosteriorHealth
  collapse_kl: 0.02
  code_share: 0.0
  extra_scores: ${extra_scores}
structure:
  _target_: groundtell.callbacks.structure.StructureEvaluation
  neighbours: 3
  every_epoch: false
  maps: true
  classes: []
  extra_scores: ${extra_scores}
gallery:
  _target_: groundtell.callbacks.gallery.Gallery
  images: 12
  curves: true
