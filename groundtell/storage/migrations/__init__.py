"""Opens what earlier releases stored. The rest of the code knows only today's formats."""

from groundtell.storage.migrations.configs import as_begun, config, has_other_defaults, header
from groundtell.storage.migrations.file_lists import written_before_lists

__all__ = ["as_begun", "config", "has_other_defaults", "header", "written_before_lists"]  # TEMP
