# Kosmos-2's raw text, or its processor's entities.
_target_: groundtell.evaluation.readers.presets.kosmos.Kosmos2
several_boxes: ranked
prompts: [An image of, "Describe this image in detail:"]
