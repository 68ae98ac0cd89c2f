# TEMP
from groundtell.storage.run_folder import *  # noqa: F403
