# TEMP
from groundtell.readers.boxes import *  # noqa: F403
