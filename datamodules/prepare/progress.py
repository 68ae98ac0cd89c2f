# TEMP
from groundtell.readers.problems import progress  # noqa: F401
