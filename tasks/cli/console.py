"""What the user sees of logs and errors."""

import errno
import io
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from groundtell.errors import InputError
from groundtell.provenance.code import is_users, raised_through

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
    """For a fault that the user can put right. Any other is a bug, and keeps its traceback."""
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
