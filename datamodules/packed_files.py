# TEMP
from groundtell.readers.packed_files import *  # noqa: F403
