"""Keeps a copy of what a run writes to the console."""

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import datetime
from pathlib import Path
from typing import TextIO, cast

from groundtell.tasks.cli.console import plain_message

CONSOLE = "logs/console.txt"
_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Transcript:
    """Holds the text back until the run is sure of its folder."""

    def __init__(self) -> None:
        self._waiting = [f"--- {datetime.now():%Y-%m-%d %H:%M:%S} ---\n"]
        self._path: Path | None = None

    def save_in(self, folder: Path) -> None:
        """After the text of earlier attempts."""
        self._path = folder / CONSOLE
        self._path.parent.mkdir(exist_ok=True)
        self.add("")

    def add(self, text: str) -> None:
        if text.startswith("\r"):  # a progress bar, which draws over its own line
            return
        self._waiting.append(_ESCAPE_CODE.sub("", text))
        if self._path:
            text, self._waiting = "".join(self._waiting), []
            with (
                suppress(OSError),  # on a full disk, the console must still say what happened
                self._path.open("a", encoding="utf-8", errors="backslashreplace") as file,
            ):
                file.write(text)

    def close(self) -> None:
        """A library may have kept hold of a stream, and go on writing to it."""
        self._path = None


class _Copying:
    """Stands for a stream."""

    def __init__(self, stream: TextIO, transcript: Transcript) -> None:
        self._stream, self._transcript = stream, transcript

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        self._transcript.add(text)
        return written

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


@contextmanager
def transcribed() -> Iterator[Transcript]:
    """Copies both streams, and the error that ends the work."""
    transcript = Transcript()
    out, err = (cast(TextIO, _Copying(stream, transcript)) for stream in (sys.stdout, sys.stderr))
    try:
        with redirect_stdout(out), redirect_stderr(err):
            yield transcript
    except Exception as error:
        message = plain_message(error)
        transcript.add(f"Error: {message}\n" if message else traceback.format_exc())
        raise
    finally:
        transcript.close()
