# @package _global_
defaults:
  - /size: paper
  - _self_

task: bench
out: runs/bench
gpu_tuning: true
compile: auto
cuda_graphs: auto
bench:
  parts: [gvd_cvae, updown, transformer, extraction]
  corpus: null
  measures: [step, epoch, decoding]
  trace: false
  device: auto
  repeats: 3
  extracted_images: null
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
