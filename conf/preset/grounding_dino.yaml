# Grounding DINO's lists, from its own code or from transformers.
_target_: groundtell.evaluation.readers.presets.grounding_dino.GroundingDino
several_boxes: ranked
