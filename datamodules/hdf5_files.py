# TEMP
from groundtell.datamodules.corpus import open_hdf5  # noqa: F401
