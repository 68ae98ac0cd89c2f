# An open-vocabulary detector's own region vectors, with labels, and SigLIP's beside them.
kind: owlvit
model: google/owlvit-base-patch32
resolution: 768
regions: 64
nms_iou: 0.8
queries: null
projection: null
image_encoder: auto
image_projection: null
directions: 128
precision: auto
