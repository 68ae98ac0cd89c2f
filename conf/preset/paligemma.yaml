# PaliGemma's location tokens.
_target_: groundtell.evaluation.readers.presets.paligemma.PaliGemma
several_boxes: ranked
