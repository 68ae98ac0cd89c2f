# Qwen3-VL's JSON, from 0 to 1000.
_target_: groundtell.evaluation.readers.presets.qwen.Qwen3VL
several_boxes: ranked
