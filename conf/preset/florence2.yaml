# Florence-2's raw text, or its processor's bboxes and labels.
_target_: groundtell.evaluation.readers.presets.florence.Florence2
several_boxes: ranked
