# TEMP
from groundtell.readers.archives import *  # noqa: F403
