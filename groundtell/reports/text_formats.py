"""Tables as Markdown, LaTeX and CSV. Whatever a label or a caption holds stays text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from groundtell.metrics import built_in
from groundtell.reports import grids
from groundtell.reports.results import Cell, Results

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*`"},  # after a line's end, [ and * would be arguments
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "–": "--",
    "→": r"$\to$", "†": r"$\dagger$", "λ": r"$\lambda$", "β": r"$\beta$", "ρ": r"$\rho$",
    "…": r"\ldots{}",
}  # fmt: skip
_OUR_LABELS = {score.label for score in built_in.ALL}
CSV_HEADER = (
    "sweep", "table", "split", "line", "runs", "column", "metric", "seeds", "mean", "deviation",
    "low", "high", "baseline", "difference", "difference_low", "difference_high", "published",
    "published_on_other_data", "remarks",
)  # fmt: skip


class TextTable(NamedTuple):
    """A table that is not of scores. Its first row is the header."""

    title: str
    rows: grids.Grid
    note: str = ""
    columns: str = ""  # as LaTeX's tabular takes them


def markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in " ".join(text.split()))


def latex_maths(text: str) -> str:
    """For a label of ours: subscripts and equations are set as maths."""
    written = re.sub(r"(F1|\bC|\$\\rho\$)\\_([a-z]+)", r"\1$_{\\mathrm{\2}}$", latex_text(text))
    written = re.sub(r"\$ = (\d[\d.]*\d|\d)", r" = \1$", written)
    written = re.sub(r"\$: ([\d.]+) \$\\to\$ ([\d.]+)", r"\\colon \1 \\to \2$", written)
    return re.sub(r"CHAIR([is])\b", r"CHAIR$_\1$", written).replace("$$", "")


def csv_value(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value


def _grids(
    table: Results,
    text: Callable[[str], str],
    published: str,
    bold: str,
    maths: Callable[[str], str] | None = None,
) -> tuple[list[list[str]], list[list[str]]]:
    """The scores and the differences, each with its header. `maths` is for our own labels."""

    def label(words: str) -> str:
        return maths(words) if maths and (table.ours or words in _OUR_LABELS) else text(words)

    def score(cell: Cell) -> str:
        beside = published.format(text(cell.published)) if cell.published else ""
        return (bold.format(text(cell.ours)) if cell.best else text(cell.ours)) + beside

    def change(cell: Cell) -> str:
        return bold.format(text(cell.change)) if cell.clear else text(cell.change)

    header = ["", *map(label, table.columns)]
    scores = [[label(n.marked), *map(score, n.cells), text(n.status)] for n in table.lines]
    changes = [[label(line.marked), *map(change, line.cells)] for line in table.compared]
    return [[*header, "Seeds"], *scores], changes and [header, *changes]


def markdown(
    tables: Sequence[Results], problems: Sequence[str], others: Sequence[TextTable]
) -> str:
    blocks = []
    for table in tables:
        scores, changes = _grids(table, markdown_text, " (pub. {})", "**{}**")
        blocks += [f"## {markdown_text(f'{table.sweep}: {table.title}')}", grids.markdown(scores)]
        blocks.append(markdown_text(" ".join(table.notes)))
        if changes:
            blocks += [grids.markdown(changes), markdown_text(table.comparison_note)]
    if problems:
        blocks += ["## Failed runs", "\n".join(f"- {markdown_text(line)}" for line in problems)]
    for other in others:
        rows = [[*map(markdown_text, row)] for row in other.rows]
        blocks += [f"## {other.title}", grids.markdown(rows)]
        blocks += [markdown_text(other.note)] if other.note else []
    return "\n\n".join(blocks) + "\n"


def latex(tables: Sequence[Results], others: Sequence[TextTable]) -> str:
    blocks, taken = [r"% Needs \usepackage{booktabs,graphicx}."], Counter[str]()

    def label(*parts: str) -> str:
        """It follows from the titles alone, so a paper's \\ref outlasts a new report."""
        name = "-".join(re.findall("[a-z0-9]+", " ".join(parts).lower()))
        taken[name] += 1
        return f"tab:{name}" if taken[name] == 1 else f"tab:{name}:{taken[name]}"

    for table in tables:
        scores, changes = _grids(
            table, latex_text, r" {{\scriptsize (pub.~{})}}", r"\textbf{{{}}}", latex_maths
        )
        caption = latex_text(" ".join([f"{table.title}.", *table.notes]))
        blocks.append(grids.latex(scores, caption, own := label(table.sweep, table.title)))
        if changes:
            caption = latex_text(f"{table.title}. {table.comparison_note}")
            blocks.append(grids.latex(changes, caption, f"{own}:differences"))
    for other in others:
        rows = [[*map(latex_text, row)] for row in other.rows]
        caption = latex_text(f"{other.title}. {other.note}")
        blocks.append(grids.latex(rows, caption, label(other.title), other.columns))
    return "\n\n".join(blocks) + "\n"


def records(tables: Sequence[Results]) -> list[list[Any]]:
    """A record for each cell, under CSV_HEADER."""
    return [
        [
            *(table.sweep, table.title, table.split if table.split_is_known else "unknown"),
            *(line.label, line.status, column, cell.metric),
            *(cell.seeds, cell.mean, cell.deviation, *(cell.interval or (None, None))),
            *(table.baseline, cell.difference, *(cell.difference_interval or (None, None))),
            *(_number_if_plain(cell.published), table.other_data if cell.published else None),
            " ".join(line.remarks),
        ]
        for table in tables
        for line in table.lines
        for column, cell in zip(table.columns, line.cells, strict=True)
    ]


def _number_if_plain(text: str | None) -> float | str | None:
    return float(text) if text and re.fullmatch(r"-?\d+(\.\d+)?", text) else text


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    written = io.StringIO()
    csv.writer(written).writerows([header, *([*map(csv_value, row)] for row in rows)])
    return written.getvalue()
