batch_images: ${family.batch_images}
captions_per_image: 5
max_words: ${family.max_words}
eval_batch_images: auto
resident: auto
workers: null
