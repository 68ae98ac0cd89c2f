# Our best captioner, part by part.
folder: cvae
rows:
  best: +experiment=best
  best_no_tokens: +experiment=best model.global_tokens=0
  best_no_global_presence: +experiment=best model.global_presence=false
  best_no_global: +experiment=best model.global_tokens=0 model.global_presence=false
  best_no_presence: +experiment=best model.presence=false
  best_no_shared_words: +experiment=best model.shared_words=false
  best_no_boxes: +experiment=best model.reads_boxes=false
  best_no_latent: +experiment=best model.elbo_weight=0
  best_no_class_reward: +experiment=best self_critical.class_reward=0
  best_no_reward: +experiment=best self_critical.epochs=0

tables:
  - title: The parts of the best captioner
    split: val
    baseline: best
    columns: {CIDEr: cider, F1_all: f1_all, F1_loc: f1_loc, Phrase R@1: phrase/merged/recall1}
    lines:
      - {label: The best, row: best}
      - {label: Without the global tokens, row: best_no_tokens}
      - {label: Without the global presence, row: best_no_global_presence}
      - {label: Without either, row: best_no_global}
      - {label: Without the detector's presence, row: best_no_presence}
      - {label: Without shared words, row: best_no_shared_words}
      - {label: Without boxes as input, row: best_no_boxes}
      - {label: Without the latent region, row: best_no_latent}
      - {label: Without the reward for rare classes, row: best_no_class_reward}
      - {label: Without the self-critical stage, row: best_no_reward}
      - label: Without the rare bonus and the pointing options
        row: best
        metrics:
          CIDEr: plain/cider
          F1_all: plain/f1_all
          F1_loc: plain/f1_loc
          Phrase R@1: plain/phrase/merged/recall1
      - {training_free: evidence}

gallery:
  - {label: The best, row: best, alignment: exact_posterior}
  - {label: Without the latent region, row: best_no_latent, alignment: attention}
