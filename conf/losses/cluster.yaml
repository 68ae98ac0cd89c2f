defaults:
  - parts/sampling@_here_
  - _self_

terms:
  cluster:
    function: groundtell.objectives.object_terms.cluster
    weight: 1.0 # α_C
    margin: 0.5 # γ
