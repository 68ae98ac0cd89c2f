batch_images: ${family.batch_images} # over all processes
captions_per_image: 5
max_words: ${family.max_words} # cuts training captions and limits generated ones
eval_batch_images: 16
resident: auto # keep the corpus on the device: true, false, or auto if it fits
workers: null # when streaming; by default up to four
