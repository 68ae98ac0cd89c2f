# TEMP
from groundtell.datamodules.prepare.words import default_queries  # noqa: F401
