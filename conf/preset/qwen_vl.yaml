# The first Qwen-VL's ref and box tags.
_target_: groundtell.evaluation.readers.presets.qwen.Qwen2VL
several_boxes: ranked
