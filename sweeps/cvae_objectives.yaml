# GVD-CVAE's ablation of its objective, as published and with word evidence.
folder: cvae
rows:
  soft_attention: model=soft_attention
  elbo: model=gvd_cvae_literal model.elbo_weight=1 beta_clip=1 beta_rise_epochs=0
  ce_elbo: model=gvd_cvae_literal beta_clip=1 beta_rise_epochs=0
  anneal: model=gvd_cvae_literal beta_clip=1 beta_rise_epochs=${family.anneal_epochs}
  anneal_clip: model=gvd_cvae_literal beta_clip=0.2 beta_rise_epochs=${family.anneal_epochs}
  soft_attention_evidence: model=soft_attention_evidence
  evidence_elbo: model=gvd_cvae model.elbo_weight=1 model.predict_by=marginal beta_clip=1 beta_rise_epochs=0
  evidence_ce_elbo: model=gvd_cvae beta_clip=1 beta_rise_epochs=0
  evidence_anneal: model=gvd_cvae beta_clip=1 beta_rise_epochs=${family.anneal_epochs}
  gvd_cvae: model=gvd_cvae

tables:
  - title: Box accuracy by objective, with the published equations
    split: val
    source: {paper: "Mavroudi and Vidal", data: Flickr30k Entities, preset: flickr30k, train_images: 29000}
    columns: &columns
      Prior: box_acc/prior
      Approx. posterior: box_acc/posterior
      CIDEr: cider
      KL: kl
    note: &note KL is in nats per word. The baseline's attention stands in for its posterior in the differences.
    lines:
      - {label: "CE (λ = 0)", row: soft_attention, published: [21.5, null, null, null]}
      - {label: "ELBO (λ = 1, β = 1)", row: elbo, published: [3.29, 3.16, null, null]}
      - {label: "CE + ELBO (β = 1)", row: ce_elbo, published: [25.22, 23.99, null, null]}
      - {label: "+ anneal (β: 0 → 1)", row: anneal, published: [26.07, 25.61, null, null]}
      - {label: "+ clip (β: 0 → 0.2)", row: anneal_clip, published: [26.31, 28.88, null, null]}
      - {label: "Control: CE with word evidence", row: soft_attention_evidence}
      - {training_free: all}

  - title: Box accuracy by objective, with word evidence
    split: val
    baseline: soft_attention_evidence
    columns: *columns
    note: *note
    lines:
      - {label: "Evidence: CE (λ = 0)", row: soft_attention_evidence}
      - {label: "Evidence: ELBO (λ = 1, β = 1)", row: evidence_elbo}
      - {label: "Evidence: CE + ELBO (β = 1)", row: evidence_ce_elbo}
      - {label: "Evidence: + anneal (β: 0 → 1)", row: evidence_anneal}
      - {label: "Evidence: + clip (β: 0 → 0.2)", row: gvd_cvae}
      - {training_free: all}

gallery:
  - {label: Baseline, row: soft_attention, alignment: attention}
  - {label: Posterior without evidence, row: anneal_clip, alignment: posterior}
  - {label: Prior, row: gvd_cvae, alignment: prior}
  - {label: Posterior, row: gvd_cvae, alignment: posterior}
