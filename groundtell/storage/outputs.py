"""A command owns what it writes, and replaces or deletes nothing else.

An output folder has a list for each task in `.groundtell/`. Its first line has the names that the
task may write there. Each other line has a file that it wrote, with a digest of the content.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from groundtell.errors import InputError, examples
from groundtell.storage import files, locks
from groundtell.storage.digests import file_digest
from groundtell.storage.migrations.folders import written_before_lists

LISTS, VERSION = ".groundtell", 1
_TOO_LARGE_FOR_A_DIGEST = (".ckpt", ".h5", ".hdf5")
_PARTIAL = re.compile(r"\.(.+)\.\d+\.partial")


class _Listed(NamedTuple):
    names: list[str]
    digests: dict[str, set[str | None]]  # of each file's versions; None stands for any content


def _read_list(path: Path) -> _Listed:
    digests: dict[str, set[str | None]] = {}
    try:
        # A kill may have cut the last line short.
        head, *lines = (json.loads(line) for line in files.read_text(path).split("\n")[:-1])
        if not (newer := head["format"] > VERSION):
            for line in lines:
                digests.setdefault(line["file"], set()).add(line["digest"])
            if not any(".." in Path(name).parts or Path(name).is_absolute() for name in digests):
                return _Listed([*map(str, head["names"])], digests)
    except (ValueError, KeyError, TypeError):
        newer = False
    if newer:
        raise InputError(f"{path}: written by a newer groundtell. Upgrade groundtell.")
    raise InputError(f"{path}: this list of written files is damaged. Choose another out=.")


def _is_held(listing: Path) -> bool:
    if lock := locks.acquire(listing.with_suffix(".lock")):
        lock.release()
    return lock is None


class Output:
    """A task's files in a folder. `names` are glob patterns for all that it may write there."""

    def __init__(self, folder: Path, task: str, names: Sequence[str]) -> None:
        self.folder, self.task, self.names = folder.expanduser().resolve(), task, [*names]
        self.listing = self.folder / LISTS / f"{task}.jsonl"
        self.written: set[str] = set()
        self._digests: dict[str, set[str | None]] = {}

    def require_free(self) -> None:
        """Refuses if anything that is not the task's own is in its way."""
        for place in self.listing.parents:
            if os.path.lexists(place) and not place.is_dir():
                raise InputError(f"{place}: is a file, which stays. Give out= another folder.")
        for other in {*self.listing.parent.glob("*.jsonl")} - {self.listing}:
            names, theirs = _read_list(other)
            remains = any((self.folder / name).exists() for name in theirs)
            if {*names} & {*self.names} and (remains or _is_held(other)):
                raise InputError(
                    f"{self.folder}: holds the results of task={other.stem}, which stay. Choose "
                    "another out=."
                )
        present = self._matching(self.names)
        if self.listing.is_file():
            self._digests = _read_list(self.listing).digests
        elif present:
            stored = self._matching(written_before_lists(self.folder, self.task, self.names))
            self._digests = {self._name(path): {None} for path in stored if path in present}
        folders = {str(above) for name in self.names for above in Path(name).parents if above.name}
        self._require_own(
            [*(path for path in self._matching(folders) if not path.is_dir()), *present]
        )

    def _matching(self, patterns: Iterable[str]) -> list[Path]:
        """The paths that match, with any dangling link, which glob alone would pass over."""
        paths = {
            path for name in patterns for path in (self.folder / name, *self.folder.glob(name))
        }
        return sorted(filter(os.path.lexists, paths))

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _is_own(self, path: Path) -> bool:
        known = self._digests.get(self._name(path), set())
        plain = path.is_file() and not path.is_symlink()
        return bool(plain and known and (None in known or file_digest(path) in known))

    def _require_own(self, paths: Sequence[Path]) -> None:
        if foreign := [self._name(p) for p in paths if os.path.lexists(p) and not self._is_own(p)]:
            task = f"task={self.task.split()[0]}"
            why = (
                f"was changed since {task} wrote it"
                if foreign[0] in self._digests
                else f"was not written by {task}"
            )
            raise InputError(
                f"{self.folder}: {foreign[0]} {why}, and so it stays. Choose another out=, or move "
                f"away {examples(foreign)}."
            )

    def take(self, path: Path, content: Path | None = None) -> None:
        """Lists `path`, before `content` takes its place or another library writes it."""
        if path == self.listing:
            return
        self._require_own([path])
        self.written.add(name := self._name(path))
        digest = (
            file_digest(content) if content and path.suffix not in _TOO_LARGE_FOR_A_DIGEST else None
        )
        if digest not in self._digests.setdefault(name, set()):
            self._digests[name].add(digest)
            with self.listing.open("a") as file:
                file.write(json.dumps({"file": name, "digest": digest}) + "\n")

    def own_files(self, patterns: Sequence[str]) -> list[Path]:
        return [*filter(self._is_own, self._matching(patterns))]

    def remove(self, *paths: Path) -> None:
        """Deletes those of `paths` that are the task's own."""
        for path in filter(self._is_own, paths):
            path.unlink()
            del self._digests[self._name(path)]
        self._save()

    def _save(self) -> None:
        lines = [{"format": VERSION, "names": self.names}] + [
            {"file": name, "digest": digest}
            for name, digests in self._digests.items()
            for digest in digests
            if digest is None or (self.folder / name).exists()
        ]
        files.write_text(self.listing, "".join(json.dumps(line) + "\n" for line in lines))

    def _remove_partial_files(self) -> None:
        """Deletes the half-written files that a killed command left."""
        for path in self._matching(
            {str(Path(name).with_name(".*.partial")) for name in self.names}
        ):
            meant = _PARTIAL.fullmatch(path.name)
            if meant and any(map(path.with_name(meant[1]).match, self.names)):
                path.unlink()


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
    lock_file = output.listing.with_suffix(".lock")
    if new_folders := list(takewhile(lambda place: not place.is_dir(), output.listing.parents)):
        output.require_free()
    in_use = f"{output.folder}: another command is using it now. Wait, or choose another out=."
    if (lock := locks.acquire(lock_file, wait)) is None:
        raise InputError(in_use)

    def take(path: Path, content: Path) -> None:
        if locks.was_lost(lock):
            raise InputError(in_use)
        output.take(path, content)

    was_listed = output.listing.exists()
    try:
        with files.watched(output.folder, take):
            output.require_free()
            output._save()
            output.require_free()  # another task may have begun at the same moment
            output._remove_partial_files()
            yield output
            if replaces:
                output.remove(*(output.folder / n for n in output._digests.keys() - output.written))
    finally:
        steps: list[Callable[[], None]] = [lock.release]
        if not (was_listed or output.written & output._digests.keys()):  # so it leaves no trace
            steps = [output.listing.unlink, lock_file.unlink, *steps]
            steps += [place.rmdir for place in new_folders]
        for step in steps:
            with suppress(OSError):
                step()
