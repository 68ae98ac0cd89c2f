# @package _global_
defaults:
  - /size: paper
  - _self_

task: bench
out: runs/bench
gpu_tuning: false
compile: auto
cuda_graphs: auto
baseline: null
bench:
  parts: [gvd_cvae, updown, transformer, scoring, prepare, evaluation, report]
  checkpoint: null
  images: null
  corpus: null
  measures: [step, epoch, decoding]
  trace: false
  device: auto
  repeats: 3
  scored_images: 5000
  prepared_images: 1000
  small_images: 120000
  evaluated_images: 2500
  reported_images: 50000
  explored_images: 5000
  extracted_images: 50
  captioned_images: 16
  epoch_seconds: 15
  beam_size: 3
  gvd_cvae:
    workload: {images: 16, captions: 5, regions: 100, feature_size: 2048, vocabulary: 8640, mean_words: 12, max_words: 20}
    sizes:
      hidden_size: ${size.cvae.hidden_size}
      embedding_size: ${size.cvae.embedding_size}
      attention_size: ${size.cvae.attention_size}
      appearance_size: ${size.cvae.appearance_size}
      location_size: ${size.cvae.location_size}
  updown:
    workload: {images: 20, captions: 5, regions: 36, feature_size: 2048, vocabulary: 9570, mean_words: 11, max_words: 16}
    sizes:
      hidden_size: ${size.updown.hidden_size}
      embedding_size: ${size.updown.embedding_size}
      attention_size: ${size.updown.attention_size}
      object_size: ${size.updown.object_size}
  transformer:
    workload: {images: 10, captions: 5, regions: 36, feature_size: 2048, vocabulary: 9570, mean_words: 11, max_words: 20}
    sizes:
      hidden_size: ${size.transformer.hidden_size}
      heads: ${size.transformer.heads}
      feed_forward_size: ${size.transformer.feed_forward_size}
      encoder_layers: ${size.transformer.encoder_layers}
      decoder_layers: ${size.transformer.decoder_layers}
  evaluation: # a tiny GVD-CVAE, so that what is kept for each image shows
    workload: {images: 50, captions: 5, regions: 12, feature_size: 1024, vocabulary: 600, mean_words: 12, max_words: 20}
    sizes: {hidden_size: 16, embedding_size: 16, attention_size: 8, appearance_size: 16, location_size: 8}
