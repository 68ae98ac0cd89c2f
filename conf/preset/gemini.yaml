# Gemini's JSON, from 0 to 1000 and with y before x.
_target_: groundtell.evaluation.readers.presets.json_boxes.Gemini
several_boxes: ranked
