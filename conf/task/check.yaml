# @package _global_
task: check
out: runs/check
check:
  device: auto
  models: null
  parts: [bfloat16, tf32, fused_lstm, compile, cuda_graphs]
  size: paper
  repeats: 3
  workload: {images: 16, captions: 5, regions: 36, feature_size: 2048, vocabulary: 8640, mean_words: 12, max_words: 20}
