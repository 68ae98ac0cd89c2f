# TEMP: until tasks/training/stages.py imports CaptionerModule alone.
from groundtell.lightning_modules.captioner import CaptionerModule

TrainedModule = CaptionerModule
