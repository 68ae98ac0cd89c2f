"""The memory and the time of a whole groundtell command."""

from pathlib import Path

from groundtell.tasks.bench.commands import OWN_CHECKOUT, run_python

_MEASURED = """
import time
from groundtell.bench.measuring import process_peak_megabytes
from groundtell.tasks.cli import main
main()
print(process_peak_megabytes(), time.process_time())
"""


def run_measured(folder: Path, arguments: list[str], remedy: str) -> tuple[float, float]:
    """Its process's peak megabytes and CPU seconds."""
    printed = run_python(OWN_CHECKOUT, folder, ["-c", _MEASURED, *arguments], remedy)
    megabytes, seconds = map(float, printed.split()[-2:])
    return megabytes, seconds
