# Ways to take the expectation over regions.
folder: cvae
rows:
  soft_attention: model=soft_attention
  soft_attention_evidence: model=soft_attention_evidence
  one_sample: model=gvd_cvae model.samples=1
  ten_samples: model=gvd_cvae model.samples=10
  exact: model=gvd_cvae model.estimator=exact
  exact_all: model=gvd_cvae model.estimator=exact model.latent_words=all
  marginal: model=gvd_cvae_marginal

tables:
  - title: Box accuracy and captions by estimator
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
      - {label: One Gumbel sample, row: one_sample}
      - {label: Ten Gumbel samples, row: ten_samples}
      - {label: Exact expectation, row: exact}
      - {label: Exact expectation for every word, row: exact_all}
      - {label: Exact marginal likelihood without evidence, row: marginal}
      - {training_free: all}

gallery:
  - {label: Baseline, row: soft_attention, alignment: attention}
  - {label: Prior, row: exact, alignment: prior}
  - {label: Posterior, row: exact, alignment: posterior}
