# GVD-CVAE's main table. All rows share one corpus, one size and one schedule.
folder: cvae
rows:
  gvd_supervised: model=gvd_supervised
  gvd: model=gvd
  gvd_self_critical: model=gvd self_critical.epochs=${family.self_critical_epochs}
  cyclical: model=cyclical
  dpa: model=dpa
  butd: model=butd
  sub_gc: model=sub_gc
  pos_scan: model=pos_scan self_critical.epochs=${family.self_critical_epochs}
  soft_attention: model=soft_attention
  anneal_clip: model=gvd_cvae_literal beta_clip=0.2 beta_rise_epochs=${family.anneal_epochs}
  soft_attention_evidence: model=soft_attention_evidence
  gvd_cvae: model=gvd_cvae
  gvd_cvae_plus: model=gvd_cvae_plus
  control_rewarded: >- # the control, with the stage and the options of gvd_cvae_plus
    model=soft_attention_evidence self_critical.epochs=${family.plus_rewarded_epochs}
    self_critical.lr=${family.plus_rewarded_lr} self_critical.class_reward=0.08
    self_critical.rare_bonus=${family.plus_policy_bonus} rare_bonus=${family.plus_rare_bonus}
    pointing.box_prior=true pointing.expected_iou=true pointing.plural_union=true

tables:
  - title: Captions and grounding, by the likeliest region
    baseline: gvd
    note: >-
      G: GVD's region encoder. U: the bottom-up encoder. S: scene graphs, by default built from
      boxes and labels. P: parts of speech.
      †: also trained on a CIDEr reward. E: word evidence from the detector. No line has a
      pointing option or favours rare classes.
    source: {paper: "Mavroudi and Vidal", data: Flickr30k Entities, preset: flickr30k, train_images: 29000}
    columns:
      BLEU-4: bleu4
      METEOR: meteor
      CIDEr: cider
      SPICE: spice
      Box acc.: plain/box_acc
      F1_all: plain/f1_all
      F1_loc: plain/f1_loc
    lines:
      - {label: "GVD, supervised (G)", row: gvd_supervised, published: [27.3, 22.5, 62.3, 16.5, 41.4, 7.55, 22.2]}
      - {label: GVD (G), row: gvd, published: [26.9, 22.1, 60.1, 16.1, 21.4, 3.88, 11.7]}
      - label: GVD, Grd (G)
        row: gvd
        metrics: {Box acc.: plain/box_acc/grd}
        published: [26.9, 22.1, 60.1, 16.1, 25.5, 3.88, 11.7]
      - {label: GVD† (G), row: gvd_self_critical}
      - {label: Cyclical (G), row: cyclical, published: [26.6, 22.3, 60.9, 16.3, null, 4.85, 13.4]}
      - {label: DPA (G), row: dpa, published: [27.6, 22.6, 62.7, 16.7, null, 4.79, 15.5]}
      - {label: BUTD (U), row: butd, published: [27.3, 21.7, 56.6, "16.0", 24.2, null, null]}
      - {label: DPA (U), published: [27.2, 22.3, 60.8, 16.3, null, 5.45, 15.3]}
      - {label: Sub-GC (S), row: sub_gc, published: [28.5, 22.3, 61.9, 16.4, null, 5.98, 16.53]}
      - {label: POS-SCAN† (GP), published: ["28.0", 22.6, 66.2, "17.0", null, 6.53, 15.79]}
      - {label: POS-SCAN† (UP), row: pos_scan, published: [30.1, 22.6, 69.3, 16.8, null, 7.17, 17.49]}
      - {label: Soft attention (G), row: soft_attention, published: [24.3, 20.9, 54.4, 15.5, 21.5, 4.25, 13.37]}
      - {label: GVD-CVAE as published (G), row: anneal_clip, published: [25.4, 21.6, 56.1, 15.8, 27.7 ± 1.12, 5.42 ± 0.27, "15.30"]}
      - {label: Soft attention (GE), row: soft_attention_evidence}
      - {label: GVD-CVAE (GE), row: gvd_cvae}
      - label: GVD-CVAE+† (GE)
        row: gvd_cvae_plus
        metrics: {BLEU-4: null, METEOR: null, SPICE: null, CIDEr: plain/cider}
      - {training_free: all}

  - title: Grounding with all pointing options
    baseline: gvd_cvae_plus
    note: Every line has the box prior, the expected-IoU rule and unions for plurals.
    columns: {Box acc.: refined/box_acc, F1_all: refined/f1_all, F1_loc: refined/f1_loc}
    lines:
      - {label: "GVD, supervised", row: gvd_supervised}
      - {label: GVD, row: gvd}
      - {label: "GVD, Grd", row: gvd, metrics: {Box acc.: refined/box_acc/grd}}
      - {label: GVD†, row: gvd_self_critical}
      - {label: Cyclical, row: cyclical}
      - {label: DPA, row: dpa}
      - {label: BUTD, row: butd}
      - {label: Sub-GC, row: sub_gc}
      - {label: POS-SCAN†, row: pos_scan}
      - {label: Soft attention, row: soft_attention}
      - {label: GVD-CVAE as published, row: anneal_clip}
      - {label: Soft attention with word evidence, row: soft_attention_evidence}
      - {label: GVD-CVAE, row: gvd_cvae}
      - {label: GVD-CVAE+, row: gvd_cvae_plus}
      - {training_free: all}

  - title: Generated sentences with rare classes favoured
    baseline: soft_attention_evidence
    note: Every line has all pointing options, and rare_bonus=0.6 unless it says otherwise.
    columns: {CIDEr: favoured/cider, F1_all: favoured/f1_all, F1_loc: favoured/f1_loc}
    lines:
      - {label: Soft attention, row: soft_attention}
      - {label: Soft attention with word evidence, row: soft_attention_evidence}
      - {label: GVD-CVAE, row: gvd_cvae}
      - {label: GVD-CVAE+, row: gvd_cvae_plus}
      - label: GVD-CVAE+, with its own bonus
        row: gvd_cvae_plus
        metrics: &own {CIDEr: cider, F1_all: f1_all, F1_loc: f1_loc}
      - {label: "The control, rewarded and decoded as GVD-CVAE+", row: control_rewarded, metrics: *own}

gallery:
  - {label: Baseline, row: soft_attention, alignment: attention}
  - {label: Prior, row: gvd_cvae, alignment: prior}
  - {label: Posterior, row: gvd_cvae, alignment: posterior}
  - {label: GVD-CVAE+, row: gvd_cvae_plus, alignment: tempered}
