# Qwen2.5-VL's JSON, in pixels of its resized input.
_target_: groundtell.evaluation.readers.presets.qwen.Qwen25VL
several_boxes: ranked
min_pixels: 3136
max_pixels: 12845056
