# Names no extractor. Pictures then get the checkpoint's, or at task=prepare OWL-ViT, or roi beside
# boxes=. Setting any key but precision names OWL-ViT, with the defaults of extractor=owlvit.
kind: null
like: null
model: null
resolution: null
regions: null
nms_iou: null
queries: null
projection: null
image_encoder: auto
image_projection: null
directions: 128
precision: null
