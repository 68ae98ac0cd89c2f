"""What a reader does with a bad row, and how it shows its progress."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TypeVar

from tqdm import tqdm

from groundtell.data.identity import Join, Names, join
from groundtell.errors import InputError

T = TypeVar("T")


class Problems:
    """Stops at the first bad row, or with `skip_bad` keeps a list of them."""

    def __init__(
        self,
        skip_bad: bool = False,
        for_scoring: bool = False,
        tokenizer: str | None = None,
        match_by: Mapping[str, str | None] | None = None,
    ) -> None:
        """References `for_scoring` are taken as the official scorers take them: nothing may be
        skipped, and captions or boxes that training could not use are no fault. `tokenizer` must
        find words in each caption. `match_by` settles, for each input, how its images are named."""
        self.skip_bad, self.for_scoring, self.tokenizer = skip_bad, for_scoring, tokenizer or "ptb"
        self.match_by = match_by or {}
        self.skipped: list[str] = []

    def at(self, place: str) -> AbstractContextManager[None]:
        """Names `place` in any InputError that the block raises."""
        return _Place(self, place)

    def join(
        self,
        ours: Names,
        theirs: Names,
        source: object,
        option: str,
        wholes: Iterable[Collection[str]] = (),
    ) -> Join:
        """Pairs the images of `source`, which the user gave as `option`, with ours."""
        joined = join(ours, theirs, source, f"match_by.{option}", self.match_by.get(option), wholes)
        for line in joined.unclear:
            self.report(str(source), line)
        return joined

    def report(self, place: str, problem: str) -> None:
        if not self.skip_bad:
            way_on = "" if self.for_scoring else " To go on without it, add skip_bad=true."
            raise InputError(f"{place}: {problem}{way_on}") from None
        self.skipped.append(f"{place}: {problem}")


class _Place(AbstractContextManager[None]):
    """A class, because a generator would cost more than most of the rows that it guards."""

    def __init__(self, problems: Problems, place: str) -> None:
        self.problems, self.place = problems, place

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if isinstance(error, InputError):
            self.problems.report(self.place, str(error))
        elif isinstance(error, RecursionError):  # just shallow enough for the JSON parser
            self.problems.report(self.place, "is nested too deeply. Correct it.")
        else:
            return False
        return True


def progress(
    items: Iterable[T], phase: str, total: int | None = None, shown: bool = True
) -> Iterable[T]:
    """A progress bar, which appears only once its phase has taken a while."""
    disable = None if shown else True  # None asks whether stderr is a terminal
    return tqdm(items, phase, total, leave=False, mininterval=1, delay=1, disable=disable)
