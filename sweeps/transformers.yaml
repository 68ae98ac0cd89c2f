# The Transformers beside BUTD, and the choices behind the latent region.
folder: cvae
rows:
  butd: model=butd
  transformer: model=transformer
  latent_transformer: model=latent_transformer
  latent_elbo: model=latent_transformer model.estimator=exact
  latent_overview: model=latent_transformer model.layers_see=overview

tables:
  - title: Captions and grounding, by the likeliest region
    baseline: transformer
    columns: &columns
      BLEU-4: bleu4
      CIDEr: cider
      Box acc.: plain/box_acc
      F1_all: plain/f1_all
      F1_loc: plain/f1_loc
    lines:
      - {label: BUTD, row: butd}
      - {label: "Transformer, last layer's attention", row: transformer}
      - label: Transformer, all layers' attention
        row: transformer
        metrics: {Box acc.: plain/box_acc/all_layers, F1_all: null, F1_loc: null}
      - {label: "Latent Transformer, with word evidence", row: latent_transformer}
      - {training_free: all}

  - title: The latent region's objective, and what the layers see
    split: val
    baseline: latent_transformer
    columns: *columns
    lines:
      - {label: Marginal likelihood, row: latent_transformer}
      - {label: ELBO, row: latent_elbo}
      - {label: "Marginal likelihood, layers see the regions' mean", row: latent_overview}
      - {training_free: all}

gallery:
  - {label: Transformer, row: transformer, alignment: attention}
  - {label: Prior, row: latent_transformer, alignment: prior}
  - {label: Exact posterior, row: latent_transformer, alignment: exact_posterior}
