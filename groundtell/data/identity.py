"""Which image a file means, and which image of another file that is.

A file may give an image several kinds of name. `IdIndex` collects them and keeps different pictures
apart; `join` pairs the images of two files by one kind of name, for all rows or none.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import product
from typing import Literal, NamedTuple

from groundtell.data.ids import Spelling, checked_id, image_id, is_picture_name, written
from groundtell.errors import InputError, examples

log = logging.getLogger(__name__)
NameKind = Literal["id", "cocoid", "imgid", "file_name"]
Names = Mapping[str, Mapping[str, str]]  # kind of name → an image's key → its name as written
_Family = dict[str, Spelling]  # the images whose names have one `Spelling.key`, by their own keys


class IdIndex:
    """The images that one file names.

    An image's key is its `image_key`, unless it has a twin: a different picture with the same
    one, such as `1.png` beside `1.jpg`, or `dogs/1.jpg` beside `cats/1.jpg`.
    """

    def __init__(self, names: Iterable[object] = (), kind: str = "id") -> None:
        self.names: dict[str, dict[str, str]] = {}
        self.twins: set[str] = set()
        self._first: dict[str, str] = {}  # by key: the name that it was added by
        self._keys: dict[str, str] = {}  # by name as written
        self._spellings: dict[str, dict[object, list[tuple[str, Spelling]]]] = {}
        self._varying: set[str] = set()
        for name in names:
            self.add(name, kind)

    def add(self, name: object, kind: str = "id", **others: object) -> str:
        """The image's key. `others` are its names of other kinds, or None."""
        text = written(name)
        if (key := self._keys.get(text)) is None or not isinstance(name, str | int):
            checked_id(name)
            key = self._keys[text] = self._place(text)
            # One file's rows are named in one way, whatever each calls its column.
            usual = next(iter(self.names), kind)
            of_kind = self.names.setdefault(kind if others.get(usual) is not None else usual, {})
            if key not in of_kind or is_picture_name(text):
                of_kind[key] = text
        for other, value in others.items():
            if value is not None and other not in self._varying and (value := written(value)):
                self._note(key, other, value)
        return key

    def key(self, name: object) -> str | None:
        """The key of a name that was added in just this spelling."""
        return self._keys.get(written(name))

    def id(self, key: str) -> str:
        """What outputs call the image: a twin goes by its whole name."""
        name = self._first[key]
        return name.replace("\\", "/") if key in self.twins else image_id(name)

    def settle(self) -> dict[str, str]:
        """Gives twins keys that do not depend on the order of the rows, and returns them."""
        new = {key: self.id(key) for key in self.twins}
        if new:
            for table in (self._first, *self.names.values()):
                table |= {new[key]: table.pop(key) for key in new if key in table}
            self._keys = {text: new.get(key, key) for text, key in self._keys.items()}
            for members in (m for places in self._spellings.values() for m in places.values()):
                members[:] = [(new.get(key, key), spelling) for key, spelling in members]
            self.twins = set(new.values())
        return new

    def _place(self, text: str) -> str:
        spelled = Spelling.of(text)
        places = self._spellings.setdefault(spelled.key, {})
        near = list(places) if spelled.folders is None else [spelled.folders, None]
        members = [member for place in near for member in places.get(place, ())]
        same = {key for key, other in members if _one_picture(spelled, other)}
        # A bare 1 may stand for 1.jpg, but cannot then stand for 1.png as well.
        known = (m for place in places.values() for m in place) if same else ()
        rival = next((s for key, s in known if key in same and not _one_picture(spelled, s)), None)
        if len(same) > 1 or rival:
            names = sorted(t for t, key in self._keys.items() if key in same)
            raise InputError(
                f"{examples([text, *names], 4)} could be one picture or several. Name each "
                "picture in one way."
            )
        key = next(iter(same), text + "/" if places else spelled.key)  # no `image_key` is a twin's
        if places and not same:
            self.twins |= {key, next(iter(places.values()))[0][0]}
        places.setdefault(spelled.folders, []).append((key, spelled))
        self._first.setdefault(key, text)
        return key

    def _note(self, key: str, kind: str, name: str) -> None:
        before = self.names.setdefault(kind, {}).setdefault(key, name)
        if before == name or _one_picture(Spelling.of(before), Spelling.of(name)):
            return
        if kind == "file_name":
            raise InputError(
                f"image {self.id(key)} is {name} here, but {before} above. Give each picture an "
                "id of its own."
            )
        self._varying.add(kind)  # it numbers the rows, not the images
        del self.names[kind]


def _one_picture(a: Spelling, b: Spelling) -> bool:
    """Whether two names in one file mean the same."""
    return (
        a.key == b.key
        and (a.stem == b.stem or a.is_number or b.is_number)
        and (a.suffix == b.suffix or not (a.suffix and b.suffix))
        and (a.folders == b.folders or a.folders is None or b.folders is None)
    )


class Join(NamedTuple):
    pairs: dict[str, str]  # the other file's key → ours
    our_kind: str
    their_kind: str
    unclear: list[str]  # a line for each name that could be several pictures

    @property
    def size(self) -> int:
        return len(self.pairs) + len(self.unclear)

    def contradiction(self, other: "Join") -> str | None:
        """One of their keys that the two pair differently."""
        owners = {ours: theirs for theirs, ours in other.pairs.items()}
        differing = (
            theirs
            for theirs, ours in self.pairs.items()
            if other.pairs.get(theirs, ours) != ours or owners.get(ours, theirs) != theirs
        )
        return next(differing, None)


def join(
    ours: Names,
    theirs: Names,
    source: object,
    setting: str = "match_by",
    by: str | None = None,
    wholes: Iterable[Collection[str]] = (),
) -> Join:
    """Pairs the images of the file `source` with ours, by the one kind of name that fits.

    `by` is the kind that the user chose under `setting`. `wholes` are sets of our keys, such as a
    split, that a file may cover just as well as all of them.
    """
    ours, theirs = _telling(ours), _telling(theirs)
    families = [{kind: _families(names) for kind, names in side.items()} for side in (ours, theirs)]
    joins = [
        _pair(families[0][mine], families[1][other], ours[mine], theirs[other], mine, other)
        for mine, other in product(ours, theirs)
    ]
    joins = [candidate for candidate in joins if candidate.size]
    if by is not None:
        best = _chosen(joins, by, f"{source}: {setting}={by}", {*ours, *theirs})
    elif joins := _comparable(joins, ours, theirs):
        best = _fitting(joins, ours, theirs, f"{source}", setting, wholes)
    else:
        return Join({}, "id", "id", [])
    unusual = best.our_kind != next(iter(ours))
    if unusual or any(best.contradiction(other) for other in joins if other is not best):
        log.info("%s is joined to the images by %s.", source, _label(best, ours))
    _warn_of_other_suffixes(best, ours[best.our_kind], theirs[best.their_kind], source)
    return best


def _telling(names: Names) -> Names:
    """Without numbers that several images share, such as a column of class labels."""
    telling = {
        kind: of_kind
        for kind, of_kind in names.items()
        if kind == "file_name" or len(set(of_kind.values())) == len(of_kind)
    }
    return {kind: of_kind for kind, of_kind in (telling or names).items() if of_kind}


def _chosen(joins: list[Join], by: str, said: str, kinds: set[str]) -> Join:
    if not (fitting := [j for j in joins if by in (j.our_kind, j.their_kind)]):
        raise InputError(
            f"{said} pairs no image. The files have names of the kinds "
            f"{examples(sorted(kinds), 4)}: choose another, or leave the key out."
        )
    return max(fitting, key=lambda j: (j.our_kind == by, j.their_kind == by, j.size))


def _comparable(joins: list[Join], ours: Names, theirs: Names) -> list[Join]:
    """Where both files name the pictures' files, a number in one is no file name in the other."""
    our_files, their_files = (
        {
            kind
            for kind, names in side.items()
            if 2 * sum(map(is_picture_name, names.values())) > len(names)
        }
        for side in (ours, theirs)
    )
    if not (
        by_file := [j for j in joins if j.our_kind in our_files and j.their_kind in their_files]
    ):
        return joins
    numbers = (j for j in joins if j.our_kind not in our_files and j.their_kind not in their_files)
    return by_file + [j for j in numbers if j.our_kind == j.their_kind]


def _fitting(
    joins: list[Join],
    ours: Names,
    theirs: Names,
    source: str,
    setting: str,
    wholes: Iterable[Collection[str]],
) -> Join:
    """The join that is beyond doubt: it alone leaves nothing over, or no other comes near it."""
    images, rows = ({key for names in side.values() for key in names} for side in (ours, theirs))
    complete = [images, *map(set, wholes)]

    def is_exact(candidate: Join) -> bool:
        return len(candidate.pairs) == len(rows) and set(candidate.pairs.values()) in complete

    best = max(joins, key=lambda candidate: (is_exact(candidate), candidate.size))
    nearly_all = best.size >= 0.9 * min(len(images), len(rows))
    for other in joins:
        if other is best or (row := best.contradiction(other)) is None:
            continue
        by_chance = nearly_all and 2 * other.size < best.size
        if is_exact(other) or not (is_exact(best) or by_chance):
            first, second = _label(best, ours), _label(other, ours)
            if first == second:
                first, second = best.their_kind, other.their_kind
            raise InputError(
                f"{source}: its names fit the images by {first} ({best.size:,} of {len(rows):,}) "
                f"and by {second} ({other.size:,}), which pair them differently, as with "
                f"{theirs[best.their_kind][row]}. Add {setting}={first} or {setting}={second}."
            )
    return best


def _label(joined: Join, ours: Names) -> str:
    return joined.our_kind if len(ours) > 1 else joined.their_kind


def _families(names: Mapping[str, str]) -> dict[str, _Family]:
    families: dict[str, _Family] = defaultdict(dict)
    for key, name in names.items():
        spelling = Spelling.of(name)
        families[spelling.key][key] = spelling
    return dict(families)


class _Detail(NamedTuple):
    """How much of a name counts. Once it takes that much to tell twins apart, it counts for all."""

    depth: int  # of folders
    suffix: bool

    @classmethod
    def needed(cls, families: Iterable[_Family]) -> "_Detail":
        depth, suffix = 0, False
        for family in (family for family in families if len(family) > 1):
            folders = {spelling.folders or () for spelling in family.values()}
            while len({path[:depth] for path in folders}) < len(folders):
                depth += 1
            suffix |= len({spelling.suffix for spelling in family.values()} - {""}) > 1
        return cls(depth, suffix)

    def agree(self, a: Spelling, b: Spelling) -> bool:
        if self.suffix and a.suffix and b.suffix and a.suffix != b.suffix:
            return False
        shared = min(self.depth, len(a.folders or ()), len(b.folders or ()))
        return (a.folders or ())[:shared] == (b.folders or ())[:shared]

    def view(self, stem: bool) -> Callable[[Spelling], object]:
        return lambda s: (
            (s.folders or ())[: self.depth],
            self.suffix and s.suffix,
            stem and s.stem,
        )


def _pair(
    ours: dict[str, _Family],
    theirs: dict[str, _Family],
    our_names: Mapping[str, str],
    their_names: Mapping[str, str],
    our_kind: str,
    their_kind: str,
) -> Join:
    joined, detail = (
        Join({}, our_kind, their_kind, []),
        _Detail.needed([*ours.values(), *theirs.values()]),
    )
    for key, rows in theirs.items():
        if (images := ours.get(key)) is None:
            continue
        if len(rows) == len(images) == 1:
            ((row, their),), ((image, our),) = rows.items(), images.items()
            if detail.agree(our, their):
                joined.pairs[row] = image
            continue
        pairs, unclear = _pair_twins(images, rows, detail)
        joined.pairs.update(pairs)
        for some_rows, some_images in unclear:
            joined.unclear.append(
                f"{' and '.join(their_names[row] for row in some_rows[:3])} could be "
                f"{' or '.join(our_names[image] for image in some_images[:3])}. Give each picture "
                "its whole name, spelled alike in both files."
            )
    return joined


def _pair_twins(
    images: _Family, rows: _Family, detail: _Detail
) -> tuple[dict[str, str], list[tuple[list[str], list[str]]]]:
    """The pairs, and the groups of rows and images that cannot be told apart."""

    def grouped(family: _Family, view: Callable[[Spelling], object]) -> dict[object, list[str]]:
        groups = defaultdict(list)
        for key, spelling in family.items():
            groups[view(spelling)].append(key)
        return groups

    pairs, free = dict[str, str](), dict(images)
    for depth, suffix, stem in product(range(detail.depth, -1, -1), (True, False), (True, False)):
        view = _Detail(depth, suffix).view(stem)
        candidates = grouped(images, view)
        for seen, (row, *more) in grouped(rows, view).items():
            if not more and row not in pairs and len(fit := candidates.get(seen, [])) == 1:  # noqa: SIM102
                if fit[0] in free and detail.agree(images[fit[0]], rows[row]):
                    pairs[row] = fit[0]
                    del free[fit[0]]

    # 01.jpg beside 1.jpg is another picture only if the other file has both too.
    unclear, view = [], _Detail(detail.depth, True).view(stem=False)
    like_images, like_rows = grouped(images, view), grouped(rows, view)
    doubted = set()
    for row, image in pairs.items():
        its_images, its_rows = like_images[view(images[image])], like_rows[view(rows[row])]
        lone_row = images[image].is_number and any(other not in pairs for other in its_rows)
        if lone_row or any(other in free for other in its_images):
            unclear.append((its_rows, its_images))
            doubted.add(row)
    open_rows: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for row in (row for row in rows if row not in pairs):
        open_rows[tuple(key for key, s in free.items() if detail.agree(s, rows[row]))].append(row)
    unclear += [(some, list(fit)) for fit, some in open_rows.items() if fit]
    return {row: image for row, image in pairs.items() if row not in doubted}, unclear


def _warn_of_other_suffixes(
    joined: Join, ours: Mapping[str, str], theirs: Mapping[str, str], source: object
) -> None:
    differing = [
        f"{theirs[row]} for {ours[image]}"
        for row, image in joined.pairs.items()
        if is_picture_name(theirs[row])
        and is_picture_name(ours[image])
        and theirs[row].rpartition(".")[2].lower() != ours[image].rpartition(".")[2].lower()
    ]
    if differing:
        log.warning(
            "%s: %d names are taken for pictures with another suffix (%s). If those are other "
            "pictures, remove them.",
            source,
            len(differing),
            examples(differing),
        )
