# Where β stops rising.
folder: cvae
rows:
  soft_attention: model=soft_attention
  soft_attention_evidence: model=soft_attention_evidence
  beta_0.1: model=gvd_cvae beta_clip=0.1
  beta_0.2: model=gvd_cvae beta_clip=0.2
  beta_0.4: model=gvd_cvae beta_clip=0.4
  beta_0.6: model=gvd_cvae beta_clip=0.6
  beta_0.8: model=gvd_cvae beta_clip=0.8
  beta_1: model=gvd_cvae beta_clip=1

tables:
  - title: Box accuracy and captions by the clip of β
    split: val
    columns:
      Prior: box_acc/prior
      Approx. posterior: box_acc/posterior
      Exact posterior: box_acc/exact_posterior
      CIDEr: cider
      Perplexity: perplexity
      KL: kl
    lines:
      - {label: Soft attention, row: soft_attention}
      - {label: Soft attention with word evidence, row: soft_attention_evidence}
      - {label: β = 0.1, row: beta_0.1}
      - {label: β = 0.2, row: beta_0.2}
      - {label: β = 0.4, row: beta_0.4}
      - {label: β = 0.6, row: beta_0.6}
      - {label: β = 0.8, row: beta_0.8}
      - {label: β = 1, row: beta_1}
      - {training_free: all}

gallery:
  - {label: Baseline, row: soft_attention, alignment: attention}
  - {label: Prior, row: beta_0.2, alignment: prior}
  - {label: Posterior, row: beta_0.2, alignment: posterior}
