"""A command owns what it writes, and replaces or deletes nothing else.

An output folder has a list for each task in `.groundtell/`. Its first line has the names that the
task may write there. Each other line has a file that it wrote, with a digest of the content.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from groundtell.errors import InputError, examples
from groundtell.provenance.record import file_digest
from groundtell.storage import files
from groundtell.storage.migrations import written_before_lists

LISTS, VERSION = ".groundtell", 1
# Known by their names alone: they are large, or say themselves whether they are whole.
_WITHOUT_DIGEST = re.compile(r".*\.(ckpt|h5|hdf5)|config\.yaml")
_PARTIAL = re.compile(r"\.(.+)\.\d+\.partial")


class Output:
    """A task's files in a folder. `names` are glob patterns for all that it may write there."""

    def __init__(self, folder: Path, task: str, names: Sequence[str]) -> None:
        self.folder, self.task, self.names = folder.expanduser().resolve(), task, [*names]
        self.list = self.folder / LISTS / f"{task}.jsonl"
        self.written: set[str] = set()
        self._digests: dict[str, set[str | None]] = {}  # None stands for any content

    def require_free(self) -> None:
        """Refuses if anything that is not the task's own is in its way."""
        for place in (self.folder, *self.folder.parents):
            if place.exists() and not place.is_dir():
                raise InputError(f"{place}: is a file, which stays. Give out= a folder.")
        found = sorted({path for name in self.names for path in self.folder.glob(name)})
        self._digests = self._read([*map(self._name, found)])
        for other in self.list.parent.glob("*.jsonl"):
            if other != self.list and {*_lines(other)[0]["names"]} & {*self.names}:
                raise InputError(
                    f"{self.folder}: holds the results of task={other.stem}, which stay. Choose "
                    "another out=."
                )
        folders = {above for name in self.names for above in Path(name).parents if above.name}
        blocked = [p for f in folders for p in self.folder.glob(str(f)) if not p.is_dir()]
        self._require_own([*blocked, *found])

    def _read(self, found: list[str]) -> dict[str, set[str | None]]:
        if not self.list.is_file():
            own = written_before_lists(self.folder, self.task, found) if found else []
            return {name: {None} for name in own}
        digests: dict[str, set[str | None]] = {}
        for line in _lines(self.list)[1:]:
            digests.setdefault(line["file"], set()).add(line["digest"])
        return digests

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _is_own(self, path: Path) -> bool:
        known = self._digests.get(self._name(path), set())
        plain = path.is_file() and not path.is_symlink()
        return bool(plain and known and (None in known or file_digest(path) in known))

    def _require_own(self, paths: Sequence[Path]) -> None:
        if foreign := [self._name(p) for p in paths if os.path.lexists(p) and not self._is_own(p)]:
            why = "was changed since" if foreign[0] in self._digests else "was not written by"
            command = f"task={self.task.split()[0]}" + (" wrote it" if "since" in why else "")
            raise InputError(
                f"{self.folder}: {foreign[0]} {why} {command}, and so it stays. Choose another "
                f"out=, or move away {examples(foreign)}."
            )

    def take(self, path: Path, content: Path | None = None) -> None:
        """Lists `path`, before `content` takes its place or another library writes it."""
        self._require_own([path])
        name = self._name(path)
        digest = file_digest(content) if content and not _WITHOUT_DIGEST.fullmatch(name) else None
        if not self.written:
            self._save()
        self.written.add(name)
        if digest not in self._digests.setdefault(name, set()):
            self._digests[name].add(digest)
            with self.list.open("a") as file:
                file.write(json.dumps({"file": name, "digest": digest}) + "\n")

    def own_files(self, patterns: Sequence[str]) -> list[Path]:
        found = {path for pattern in patterns for path in self.folder.glob(pattern)}
        return sorted(filter(self._is_own, found))

    def remove(self, *paths: Path) -> None:
        """Deletes those of `paths` that are the task's own."""
        for path in filter(self._is_own, paths):
            path.unlink()
            del self._digests[self._name(path)]
        if self.list.exists():
            self._save()

    def remove_earlier(self) -> None:
        """Deletes what the task wrote here before, and has not written again."""
        self.remove(*(self.folder / name for name in self._digests.keys() - self.written))

    def _save(self) -> None:
        lines = [{"format": VERSION, "names": self.names}] + [
            {"file": name, "digest": digest}
            for name, digests in self._digests.items()
            for digest in digests
        ]
        files.write_text(self.list, "".join(json.dumps(line) + "\n" for line in lines))

    def _remove_partial_files(self) -> None:
        """Those that a killed command left."""
        for folder in {self.folder, *(self.folder / Path(name).parent for name in self._digests)}:
            for path in folder.glob(".*.partial"):
                meant = _PARTIAL.fullmatch(path.name)
                if meant and any(map(path.with_name(meant[1]).match, self.names)):
                    path.unlink()


def _lines(path: Path) -> list[dict[str, str]]:
    try:
        # A kill may have cut the last line short.
        head, *lines = (json.loads(line) for line in files.read_text(path).split("\n")[:-1])
        newer, _ = head["format"] > VERSION, head["names"]
        inside = all(".." not in Path(line["file"]).parts for line in lines if line["digest"] != "")
    except (ValueError, KeyError, TypeError):
        newer = inside = False
    if newer:
        raise InputError(f"{path}: written by a newer groundtell. Upgrade groundtell.")
    if not inside or any(Path(line["file"]).is_absolute() for line in lines):
        raise InputError(f"{path}: this list of written files is damaged. Choose another out=.")
    return [head, *lines]


@contextmanager
def claim(
    folder: Path, task: str, names: Sequence[str], wait: bool = False, replaces: bool = False
) -> Iterator[Output]:
    """Holds `folder` for one command of `task`, or refuses before any work. Whatever is written
    there through `storage.files` meanwhile is listed, and takes the place of no one else's file.

    With `wait`, it waits for another command of the task instead of refusing. With `replaces`,
    the task's earlier files that were not written again are deleted once the command succeeds.
    """
    output = Output(folder, task, names)
    lock = FileLock(output.list.with_suffix(".lock"), timeout=-1 if wait else 0)
    new_folders = list(takewhile(lambda place: not place.exists(), output.list.parents))
    if new_folders:
        output.require_free()
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{output.folder}: another command is using it now. Wait, or choose another out=."
        ) from None
    try:
        output.require_free()
        output._remove_partial_files()
        with files.watched(output.folder, lambda path, content: _take(output, path, content)):
            yield output
        if replaces:
            output.remove_earlier()
    finally:
        if output.written and not output._digests:
            output.list.unlink(missing_ok=True)
        if not output.list.exists():  # with nothing written, nothing stays
            for remove in (Path(lock.lock_file).unlink, *(place.rmdir for place in new_folders)):
                with suppress(OSError):
                    remove()
        lock.release()


def _take(output: Output, path: Path, content: Path) -> None:
    if path != output.list:
        output.take(path, content)
