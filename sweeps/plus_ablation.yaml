# GVD-CVAE+, part by part.
folder: cvae
rows:
  gvd_cvae_plus: model=gvd_cvae_plus
  plus_no_class_reward: model=gvd_cvae_plus self_critical.class_reward=0
  plus_no_reward: model=gvd_cvae_plus self_critical.epochs=0
  plus_no_context: model=gvd_cvae_plus model.context=false
  plus_no_prototypes: model=gvd_cvae_plus model.decoder_evidence=0 model.prior_share=null
  marginal: model=gvd_cvae_marginal
  soft_attention_evidence: model=soft_attention_evidence
  soft_attention: model=soft_attention

tables:
  - title: The parts of GVD-CVAE+
    split: val
    note: Each column of box accuracy adds a pointing option to the one before it.
    columns:
      Box acc.: plain/box_acc
      + box prior: box_prior/box_acc
      + expected IoU: expected_iou/box_acc
      + plural union: refined/box_acc
      F1_all, rare classes favoured: favoured/f1_all
      F1_loc, rare classes favoured: favoured/f1_loc
      CIDEr, rare classes favoured: favoured/cider
    lines:
      - {label: GVD-CVAE+, row: gvd_cvae_plus}
      - {label: Without the class reward, row: plus_no_class_reward}
      - {label: Without the self-critical stage, row: plus_no_reward}
      - {label: Without the context, row: plus_no_context}
      - {label: Without word evidence, row: plus_no_prototypes}
      - {label: Without all of these, row: marginal}
      - {label: Soft attention with word evidence, row: soft_attention_evidence}
      - {label: Soft attention, row: soft_attention}
      - {training_free: all}

gallery:
  - {label: Baseline, row: soft_attention, alignment: attention}
  - {label: Prior, row: gvd_cvae_plus, alignment: prior}
  - {label: Posterior, row: gvd_cvae_plus, alignment: tempered}
