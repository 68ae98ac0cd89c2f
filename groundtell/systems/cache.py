"""Keeps a system's answers, so that an interrupted command goes on where it stopped."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image

from groundtell.systems.system import Detection, Role, System

FILE = "answers.cache"


class CachedSystem(System):
    """A system whose answers are kept in a file, one on each line. An answer is found again only
    for the same pixels, phrases and recipe."""

    def __init__(self, system: System, folder: Path, described: Any) -> None:
        """`described` has the system's settings and code, for a role that gives no recipe."""
        self.system, self.path = system, folder / FILE
        self._recipe = cache(lambda role: system.recipe(role) or described)
        self._known: dict[str, Any] = {}
        for line in self.path.read_bytes().splitlines() if self.path.is_file() else ():
            with suppress(ValueError, TypeError):  # a kill may have cut a line short
                self._known.update([json.loads(line)])

    def does(self, role: Role) -> bool:
        return self.system.does(role)

    def model(self, role: Role) -> str | None:
        return self.system.model(role)

    def write(self, pictures: Sequence[Image.Image]) -> list[str]:
        keys = [self._key("write", picture) for picture in pictures]
        return self._answers(keys, lambda new: self.system.write([pictures[b] for b in new]))

    def detect(
        self, pictures: Sequence[Image.Image], phrases: Sequence[Sequence[str]]
    ) -> list[list[Detection]]:
        keys = [self._key("detect", *pair) for pair in zip(pictures, phrases, strict=True)]
        answers = self._answers(
            keys,
            lambda new: self.system.detect([pictures[b] for b in new], [phrases[b] for b in new]),
        )
        return [[Detection(*answer) for answer in of_picture] for of_picture in answers]

    def _key(self, role: Role, picture: Image.Image, phrases: Sequence[str] = ()) -> str:
        asked = json.dumps([role, self._recipe(role), picture.size, phrases], default=str)
        return hashlib.sha256(asked.encode() + picture.tobytes()).hexdigest()[:32]

    def _answers(self, keys: list[str], compute: Callable[[list[int]], Sequence[Any]]) -> list[Any]:
        if new := [b for b, key in enumerate(keys) if key not in self._known]:
            lines = [
                json.dumps([keys[b], answer], default=lambda array: array.tolist())
                for b, answer in zip(new, compute(new), strict=True)
            ]
            self._known.update(map(json.loads, lines))
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="ascii") as file:
                file.write("".join(f"\n{line}" for line in lines))
        return [self._known[key] for key in keys]
