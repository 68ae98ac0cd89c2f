# GVD-CVAE and our best captioner, each beside its control and the training-free baseline.
folder: cvae
rows:
  soft_attention: model=soft_attention
  soft_attention_evidence: model=soft_attention_evidence
  gvd_cvae: model=gvd_cvae
  control: >- # soft attention with both encoders' evidence, the reward and the options of the best
    model=soft_attention_evidence model.global_presence=true
    rare_bonus=${size.transformer.best_rare_bonus}
    self_critical.epochs=${size.transformer.best_rewarded_epochs} self_critical.class_reward=0.15
    self_critical.rare_bonus=${size.transformer.best_rare_bonus}
    search.no_repeat_ngram=2 pointing.box_prior=true pointing.expected_iou=true
    pointing.plural_union=true pointing.detector=true
  best: +experiment=best

tables:
  - title: By the papers' protocol
    baseline: soft_attention
    note: >-
      A word gets its likeliest region, and no line favours rare classes. GVD-CVAE grounds given
      words by its posterior, and generated ones by its prior.
    columns:
      CIDEr: plain/cider
      Box acc.: plain/box_acc
      Prior: plain/box_acc/prior
      F1_all: plain/f1_all
      F1_loc: plain/f1_loc
      Phrase R@1: plain/phrase/merged/recall1
    lines:
      - {label: Soft attention, row: soft_attention}
      - {label: Soft attention with word evidence, row: soft_attention_evidence}
      - {label: GVD-CVAE, row: gvd_cvae}
      - {label: "The best, without its options", row: best}
      - {training_free: all}

  - title: With all pointing options, and rare classes favoured
    baseline: control
    note: Each line's scores are from one decoding.
    columns:
      CIDEr: cider
      F1_all: f1_all
      F1_loc: f1_loc
      Box acc.: box_acc
      Phrase R@1: phrase/merged/recall1
      "Phrase R@1, any box": phrase/any/recall1
    lines:
      - {label: "The control: soft attention with the same evidence and reward", row: control}
      - {label: The best, row: best}
      - {training_free: all}

gallery:
  - {label: Soft attention, row: soft_attention, alignment: attention}
  - {label: Prior, row: gvd_cvae, alignment: prior}
  - {label: Posterior, row: gvd_cvae, alignment: posterior}
  - {label: The best, row: best, alignment: exact_posterior}
