# A pretrained captioner with a zero-shot detector. Beside a checkpoint, the detector alone.
_target_: groundtell.systems.Pretrained
captioner: HuggingFaceTB/SmolVLM-256M-Instruct
grounder: google/owlvit-base-patch32
