# A detector's boxes, or those of boxes=, pooled from a CNN's last feature map.
kind: roi
backbone: microsoft/resnet-50
resolution: 448
detector: facebook/detr-resnet-50
detector_resolution: 640
min_score: 0.5
regions: 100
