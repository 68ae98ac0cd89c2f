defaults:
  - parts/sampling@_here_
  - _self_

terms:
  perceptual:
    function: groundtell.objectives.object_terms.perceptual
    weight: 1.0 # α_P
