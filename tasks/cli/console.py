"""The console: logs, errors as the user sees them, and a run's copy of both."""

import errno
import io
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import datetime
from pathlib import Path
from typing import TextIO, cast

from groundtell.errors import InputError
from groundtell.provenance.code import is_users, raised_through

CONSOLE = "logs/console.txt"
_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NO_MEMORY = re.compile("[Oo]ut of memory|can't allocate memory|bad_alloc|_ALLOC_FAILED")


class _AboveBars(logging.Handler):
    """Writes to stderr, and moves any progress bar down."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm  # only now, as it reads TQDM_DISABLE when it is imported

        with suppress(OSError):  # a closed terminal must not keep a run from saving
            tqdm.write(self.format(record), sys.stderr)


def start_logging() -> None:
    if not sys.stderr.isatty():  # so that libraries draw no bars into a file
        for name in ("TQDM_DISABLE", "HF_HUB_DISABLE_PROGRESS_BARS"):
            os.environ.setdefault(name, "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # tables hold ± and β, which a console may lack
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("groundtell")
    if not log.handlers:
        log.addHandler(_AboveBars())
        log.propagate = False
    log.setLevel(logging.INFO if os.environ.get("LOCAL_RANK", "0") == "0" else logging.ERROR)


def is_out_of_memory(error: BaseException) -> bool:
    reported = isinstance(error, RuntimeError | InputError) and _NO_MEMORY.search(str(error))
    return bool(reported) or isinstance(error, MemoryError)


def plain_message(error: BaseException) -> str | None:
    """The message for a fault that the user can put right. A bug has none, but its traceback."""
    text = str(error)
    if isinstance(error, InputError):  # a loader's worker puts its traceback before the message
        return text.rpartition("errors.InputError: ")[2].strip()
    if is_out_of_memory(error):
        return (
            "Out of memory. Lower data.batch_images, data.eval_batch_images or the model's sizes, "
            "or set data.resident=false. A run's checkpoints are untouched."
        )
    cause = error if isinstance(error, OSError) else error.__context__
    if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"{cause.strerror}. Free some space, and the same command goes on from its last save."
        )
    if (
        isinstance(error, OSError)
        and error.filename
        and not any(map(is_users, raised_through(error)))
    ):
        return f"{error.filename}: {error.strerror}. Check the path and its rights."
    return None


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # as in `groundtell --help | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except Exception as error:
        if (message := plain_message(error)) is None:
            traceback.print_exc()
            sys.exit(1)
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


class Transcript:
    """A run's copy of the console, which is held back until the run is sure of its folder."""

    def __init__(self) -> None:
        self._waiting = [f"--- {datetime.now():%Y-%m-%d %H:%M:%S} ---\n"]
        self._path: Path | None = None

    def save_in(self, folder: Path) -> None:
        """Starts to write it, after the text of earlier attempts."""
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
        """Stops writing, as a library may have kept hold of a stream."""
        self._path = None


class _Copying:
    """A stream that also writes to a transcript."""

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
