"""Reading text as people save it, and writing files whole or not at all."""

import codecs
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import IO, Any, cast

from groundtell.errors import InputError

GZIP_START = b"\x1f\x8b"
MAX_TEXT_BYTES = 2**31
_NOT_JSON = ("```", "//", "/*")  # what chat windows and editors put around it
_watchers: dict[Path, Callable[[Path, Path], None]] = {}


def existing(path: str | Path, option: str) -> Path:
    """The path that the user gave as `option`, which must exist."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path given as {option}.")
    require_content(path)
    return path


def require_content(path: Path) -> None:
    """Refuses the pointer that a clone without Git LFS has in the place of a large file."""
    with suppress(OSError):  # whoever reads it says why it cannot be read
        is_small = path.is_file() and path.stat().st_size < 1024
        if is_small and path.read_bytes().startswith(b"version https://git-lfs"):
            raise InputError(
                f"{path}: is a Git LFS pointer, and not the file itself. Run `git lfs pull`, or "
                "download the file."
            )


def encoding_of(head: bytes) -> str:
    """UTF-8, unless the file begins with a UTF-16 byte-order mark."""
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def decode(data: bytes, name: object) -> str:
    """The text of a file, with every line end as \\n."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding=encoding_of(data)).read()
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{name}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None


@contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    """A file's bytes, unpacked if it is gzipped."""
    require_content(path)
    try:
        with path.open("rb", buffering=2**20) as file:
            packed = file.peek(2).startswith(GZIP_START)  # type: ignore[attr-defined]
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if packed else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: its gzip data is damaged ({error}). Fetch it again.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a readable file.") from None


def read_text(path: Path) -> str:
    data = io.BytesIO()
    with reading(path) as file:
        while data.write(file.read(2**24)):
            if data.tell() > MAX_TEXT_BYTES:
                raise InputError(f"{path}: exceeds 2 GB of text. Save it as Parquet, or split it.")
    return decode(data.getvalue(), path)


def json_start(text: str) -> str | None:
    """The bracket that opens text which is meant as JSON, though comments or a fence come first."""
    match = re.match(r"(?:\s|(?:```|//).*|/\*(?s:.*?)\*/)*+([{\[])", text)
    return match[1] if match else None


def parse_json(text: str, name: object, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except json.JSONDecodeError as error:
        remedy = "Repair the file, or fetch it again if it was cut short."
        if text.startswith(_NOT_JSON, error.pos):
            remedy = "Remove its comments and code fences, which JSON does not allow."
        raise InputError(
            f"{name}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            f"{remedy}"
        ) from None
    except RecursionError:
        raise InputError(f"{name}: the JSON is nested too deeply. Check the file.") from None
    except InputError:
        raise
    except ValueError:  # Python reads no integer of over 4,300 digits
        start = match.start() if (match := re.search(r"(?<!\d)\d{4300}", text)) else 0
        line = text.count("\n", 0, start) + 1
        raise InputError(
            f"{name}, line {line}: a number has thousands of digits. Correct it."
        ) from None


def read_json(path: Path, **options: Any) -> Any:
    return parse_json(read_text(path), path, **options)


@contextmanager
def watched(folder: Path, before_replacing: Callable[[Path, Path], None]) -> Iterator[None]:
    """Shows each file that is about to appear in `folder`, with its content, to a callback."""
    outer = _watchers.get(folder)
    _watchers[folder] = before_replacing
    try:
        yield
    finally:
        del _watchers[folder]
        if outer:
            _watchers[folder] = outer


def _announce(path: Path, content: Path) -> None:
    """Shows a file to the watcher of its innermost watched folder, by any of that one's names."""
    for above in (path := path.absolute()).parents if _watchers else ():
        if watcher := _watchers.get(folder := above.resolve()):
            return watcher(folder / path.relative_to(above), content)
    return None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a sibling to write, which takes the place of `path` only once it is complete."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    new_folders = list(takewhile(lambda folder: not os.path.exists(folder), path.parents))
    try:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            _announce(path, partial)
            os.replace(partial, path)
        except BaseException:
            for remove in (partial.unlink, *(folder.rmdir for folder in new_folders)):
                with suppress(OSError):  # it was never made, or holds something else by now
                    remove()
            raise
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise InputError(
            f"{path}: could not be written ({reason}); any earlier version is untouched. "
            "Free some space or choose another out=."
        ) from None


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    write_text(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")
