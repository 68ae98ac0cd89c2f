"""Tables as Markdown, LaTeX and CSV. Whatever a label or a caption holds stays text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from groundtell.metrics import built_in
from groundtell.reports import grids
from groundtell.reports.tables import ABSENT, MINUS, Cell, Difference, ScoreTable, TableLine

_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_GREEK_NAMES = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho
sigma tau upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"""
_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*`"},  # after a line's end, [ and * would be arguments
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "–": "--",
    "→": r"$\to$", "†": r"$\dagger$", "≤": r"$\le$", "≥": r"$\ge$", "≈": r"$\approx$",
    **{letter: rf"$\{name}$" for letter, name in zip(_GREEK, _GREEK_NAMES.split(), strict=True)},
    "…": r"\ldots{}", MINUS: "$-$",
}  # fmt: skip
_OUR_LABELS = {score.label for score in built_in.ALL}
CSV_HEADER = (
    "sweep", "table", "split", "line", "runs", "column", "metric", "seeds", "mean", "deviation",
    "low", "high", "baseline", "difference", "difference_low", "difference_high", "published",
    "published_on_other_data", "remarks", "place", "lead", "lead_low", "lead_high",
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


def _escaped(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in re.sub(r"\s+", " ", text))


def latex_text(text: str) -> str:
    return _escaped(text.strip())


def latex_maths(text: str) -> str:
    """A label of ours as LaTeX, with its subscripts and equations set as maths."""
    written = re.sub(r"(F1|\bC|\$\\rho\$)\\_([a-z]+)", r"\1$_{\\mathrm{\2}}$", latex_text(text))
    written = re.sub(r"\$ = (\d[\d.]*\d|\d)", r" = \1$", written)
    written = re.sub(r"\$: ([\d.]+) \$\\to\$ ([\d.]+)", r"\\colon \1 \\to \2$", written)
    return re.sub(r"CHAIR([is])\b", r"CHAIR$_\1$", written).replace("$$", "")


def csv_value(value: Any) -> Any:
    """A value that no spreadsheet runs: text that begins like a formula gets an apostrophe."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value


class _Style(NamedTuple):
    """How a format writes a table's parts. Each pattern takes text that is escaped already."""

    text: Callable[[str], str]
    label: Callable[[str], str]
    places: dict[str, str]
    star: Callable[[str], str]
    beneath: str = ""  # for published values and intervals, if they get a row of their own


def _grids(table: ScoreTable, style: _Style) -> tuple[list[list[str]], list[list[str]]]:
    """The scores with their footer, and the differences, each with its header."""
    text, label = style.text, style.label

    def rows(line: TableLine, cells: Sequence[tuple[str, str]]) -> list[list[str]]:
        """A line as one or two rows. Each cell is a value, and some text that goes with it."""
        if not (style.beneath and any(aside for _, aside in cells)):
            return [[label(line.full_label), *(f"{v} {text(aside)}".strip() for v, aside in cells)]]
        asides = (aside and style.beneath.format(text(aside)) for _, aside in cells)
        return [[label(line.full_label), *(value for value, _ in cells)], ["", *asides]]

    def score(cell: Cell) -> tuple[str, str]:
        published = f"(pub. {cell.published_text})" if cell.published else ""
        return style.places.get(cell.place, "{}").format(text(cell.text)), published

    def change(cell: Cell) -> tuple[str, str]:
        if not (difference := cell.difference):
            return text(ABSENT), ""
        return text(difference.text) + (
            difference.star and style.star(difference.star)
        ), difference.span

    header = ["", *map(label, table.columns)]
    scores = [[*header, "Seeds"]]
    for line in table.lines:
        scores += rows(line, [*map(score, line.cells), (text(line.status), "")])
    scores += [[*map(text, line), ""] for line in table.footer()]
    changes = [row for line in table.compared for row in rows(line, [*map(change, line.cells)])]
    return scores, changes and [header, *changes]


def markdown(
    tables: Sequence[ScoreTable], problems: Sequence[str], others: Sequence[TextTable]
) -> str:
    places, blocks = {"best": "**{}**", "runner-up": "*{}*"}, []
    style = _Style(markdown_text, markdown_text, places, markdown_text)
    for table in tables:
        scores, changes = _grids(table, style)
        blocks += [f"## {markdown_text(f'{table.sweep}: {table.title}')}", grids.markdown(scores)]
        blocks.append(markdown_text(" ".join(table.caption)))
        if changes:
            blocks += [grids.markdown(changes), markdown_text(" ".join(table.comparison_caption))]
    if problems:
        blocks += ["## Failed runs", "\n".join(f"- {markdown_text(line)}" for line in problems)]
    for other in others:
        rows = [[*map(markdown_text, row)] for row in other.rows]
        blocks += [f"## {other.title}", grids.markdown(rows)]
        blocks += [markdown_text(other.note)] if other.note else []
    return "\n\n".join(blocks) + "\n"


def _authors_latex(table: ScoreTable, text: str) -> str:
    """Escapes `text`, except where it quotes what the table's author declared to be LaTeX."""
    if not table.latex:
        return latex_text(text)
    declared = "|".join(map(re.escape, sorted(table.latex, key=len, reverse=True)))
    parts = re.split(rf"((?<!\w)(?:{declared})(?!\w))", text)
    # In a group, a label's own \bf ends with it, and its [ is no argument of the line before.
    return "".join(f"{{{part}}}" if at % 2 else _escaped(part) for at, part in enumerate(parts))


def _latex_label(table: ScoreTable, text: str) -> str:
    return latex_maths(text) if table.ours or text in _OUR_LABELS else _authors_latex(table, text)


def latex(tables: Sequence[ScoreTable], others: Sequence[TextTable]) -> str:
    blocks, taken = [r"% Needs \usepackage{booktabs,graphicx}."], Counter[str]()

    def label(*parts: str) -> str:
        """A table's label, from its titles alone, so that a paper's \\ref outlasts a report."""
        name = "-".join(re.findall("[a-z0-9]+", " ".join(parts).lower()))
        taken[name] += 1
        return f"tab:{name}" if taken[name] == 1 else f"tab:{name}:{taken[name]}"

    places = {"best": r"\textbf{{{}}}", "runner-up": r"\textit{{{}}}"}
    small = r"{{\scriptsize {}}}"
    for table in tables:
        style = _Style(latex_text, partial(_latex_label, table), places, "$^{{{}}}$".format, small)
        (scores, changes), name = _grids(table, style), label(table.sweep, table.title)
        caption = _authors_latex(table, " ".join([f"{table.title}.", *table.caption]))
        blocks.append(grids.latex(scores, caption, name, footer=len([*table.footer()])))
        if changes:
            caption = _authors_latex(
                table, " ".join([f"{table.title}.", *table.comparison_caption])
            )
            blocks.append(grids.latex(changes, caption, f"{name}:differences"))
    for other in others:
        rows = [[*map(latex_text, row)] for row in other.rows]
        caption = latex_text(f"{other.title}. {other.note}")
        blocks.append(grids.latex(rows, caption, label(other.title), other.columns))
    return "\n\n".join(blocks) + "\n"


def records(tables: Sequence[ScoreTable]) -> list[list[Any]]:
    """A record for each cell, under CSV_HEADER."""
    return [
        [
            *(table.sweep, table.title, table.split if table.split_is_known else "unknown"),
            *(line.label, line.status, column, cell.metric),
            *(cell.seeds, cell.mean, cell.deviation, *(cell.interval or (None, None))[:2]),
            *(table.baseline, *_with_ends(cell.difference)),
            *(_number_if_plain(cell.published), table.other_data if cell.published else None),
            *(" ".join(line.remarks), cell.place, *_with_ends(cell.lead)),
        ]
        for table in tables
        for line in table.lines
        for column, cell in zip(table.columns, line.cells, strict=True)
    ]


def _with_ends(difference: Difference | None) -> tuple[float | None, ...]:
    if difference is None:
        return None, None, None
    return difference.value, *(difference.interval or (None, None))[:2]


def _number_if_plain(text: str | None) -> float | str | None:
    return float(text) if text and re.fullmatch(r"-?\d+(\.\d+)?", text) else text


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    written = io.StringIO()
    csv.writer(written).writerows([header, *([*map(csv_value, row)] for row in rows)])
    return written.getvalue()
