# Qwen2-VL's text, with its special tokens or without.
_target_: groundtell.evaluation.readers.presets.qwen.Qwen2VL
several_boxes: ranked
