"""Opens what earlier releases stored. The rest of the code knows only today's formats."""

from pathlib import Path


def written_before_lists(folder: Path, task: str) -> list[str]:
    """The files that `task` wrote in a folder from before folders listed them."""
    return []
