# PaliGemma's location tokens.
_target_: groundtell.datamodules.readers.presets.paligemma.PaliGemma
several_boxes: ranked
