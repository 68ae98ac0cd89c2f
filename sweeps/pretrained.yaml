# A pretrained system beside our models. Give images=, the pictures that every row is scored on.
folder: cvae
seeds: [1, 2, 3]
rows:
  gvd_cvae: model=gvd_cvae
  best: +experiment=best
  best_with_detector: checkpoint=best system=pretrained
  pretrained: system=pretrained

tables:
  - title: Trained models and a pretrained system
    baseline: best
    note: >-
      Each line has its own options for decoding and pointing. F1 is a mean over classes, so it
      is higher on a few images than on a whole split.
    columns:
      CIDEr: cider
      F1_all: f1_all
      F1_loc: f1_loc
      Box acc.: box_acc
      Phrase R@1: phrase/merged/recall1
      Not found: unfound_phrases
    lines:
      - {label: GVD-CVAE, row: gvd_cvae}
      - {label: Our best, row: best}
      - {label: "Our best, boxes by the detector", row: best_with_detector}
      - {label: Pretrained captioner and detector, row: pretrained}
      - {training_free: all}
