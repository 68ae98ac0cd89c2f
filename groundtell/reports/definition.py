"""A sweep's file, and the record of it that a sweep leaves in its folder."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from groundtell.errors import InputError
from groundtell.storage.files import read_json, read_text, write_text

RECORD, VERSION = "sweeps.json", 3
RowName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]*$")]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Line(_Strict):
    """A line of a table: a row's scores, a training-free baseline's, or published values."""

    label: str = ""  # a training-free baseline has one of its own
    row: str | None = None
    training_free: (
        Literal["all", "top_score", "largest", "label_match", "evidence", "oracle"] | None
    ) = None
    scenario: str | None = None
    metrics: dict[str, str | None] = {}  # by column, where it differs from the table's
    published: list[str | float | None] = []  # by column
    latex: bool = False  # whether the label is LaTeX

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if self.row and self.training_free:
            raise ValueError("a line has a row or training_free, and not both")
        if not (self.label or self.training_free):
            raise ValueError("a line needs a label")
        if self.training_free == "all" and (self.label or self.published):
            raise ValueError("training_free: all is several lines, so it takes no label or values")
        return self


class Publication(_Strict):
    """Where a table's published values come from."""

    paper: str
    data: str
    preset: str
    train_images: int


class Table(_Strict):
    title: str
    columns: dict[str, str]  # heading → metric
    split: Literal["val", "test"] = "test"
    lines: list[Line] = []  # by default one for each row, and the training-free baselines
    baseline: str | None = None  # by default the first row
    note: str = ""
    source: Publication | None = None
    latex: bool = False  # whether its title, note, headings and labels are LaTeX


class GalleryPanel(_Strict):
    """A panel of the gallery: one row under one alignment."""

    label: str
    row: str
    alignment: str


class Sweep(_Strict):
    rows: Annotated[dict[RowName, str], Field(min_length=1)]  # name → its arguments
    seeds: list[int] = [1, 2, 3, 4, 5]
    folder: RowName | None = None  # under runs/; sweeps that share runs name the same
    scenarios: dict[RowName, str] = {}  # name → label; each may have a corpus of its own
    tables: list[Table] = []
    gallery: list[GalleryPanel] = []
    shared_images: bool = False  # compares the rows on the images that all of them were scored on

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        named = [panel.row for panel in self.gallery]
        for table in self.tables:
            named += [n for n in (table.baseline, *(line.row for line in table.lines)) if n]
            for line in table.lines:
                if line.published and len(line.published) != len(table.columns):
                    raise ValueError(f"{line.label} needs a published value, or null, per column")
                if line.published and table.source is None:
                    raise ValueError(f"{table.title} needs a source for its published values")
                if line.scenario and line.scenario not in self.scenarios:
                    raise ValueError(f"{line.scenario} is not among the scenarios")
                if unknown := line.metrics.keys() - table.columns.keys():
                    raise ValueError(f"{min(unknown)} is not among the columns")
        if missing := [name for name in named if name not in self.rows]:
            raise ValueError(f"{missing[0]} is not among the rows")
        return self


class SweepRow(_Strict):
    """The runs of one row on one corpus."""

    name: str
    scenario: str | None = None  # None on the corpus of data=
    preset: str = ""
    train_images: int = 0
    synthetic: bool = False
    folders: dict[int, str]  # by seed, inside the sweep's folder


class Started(BaseModel):
    """A sweep's file, and the runs that were started for it."""

    sweep: Sweep
    rows: list[SweepRow]


class SweepRecord(_Strict):
    """The content of sweeps.json."""

    format: int = VERSION
    sweeps: dict[str, Started] = {}


Parsed = TypeVar("Parsed", bound=BaseModel)


def _parsed(kind: type[Parsed], values: Any, path: Path, remedy: str) -> Parsed:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        place = ", at " + ".".join(map(str, first["loc"])) if first["loc"] else ""
        reason = first["msg"].removeprefix("Value error, ")
        raise InputError(f"{path}{place}: {reason}. {remedy}.") from None


class _Loader(yaml.SafeLoader):
    """PyYAML would keep the last of two rows with one name, and read the row `1` as a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if key.tag != "tag:yaml.org,2002:merge" and isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"{key.value} stands twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def read_sweep(path: Path) -> Sweep:
    try:
        values = yaml.load(read_text(path), _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", "it holds a control character")
        raise InputError(f"{path}{place}: not valid YAML ({problem}). Repair the file.") from None
    except RecursionError:
        raise InputError(
            f"{path}: is nested too deeply. docs/sweeps.md describes the file."
        ) from None
    return _parsed(Sweep, values, path, "docs/sweeps.md describes the file")


def read_record(root: Path) -> SweepRecord:
    if not (path := root / RECORD).is_file():
        return SweepRecord()
    values = read_json(path)
    version = values.get("format") if isinstance(values, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise InputError(f"{path}: written by a newer groundtell. Upgrade groundtell.")
    record = _parsed(SweepRecord, values, path, "Delete it, and repeat the sweep's command")
    return SweepRecord(sweeps=record.sweeps)


def write_record(root: Path, record: SweepRecord) -> None:
    write_text(root / RECORD, record.model_dump_json(indent=1) + "\n")
