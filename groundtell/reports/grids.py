"""Lays out rows of text as a table. The first row is the header."""

from collections.abc import Collection, Sequence

Grid = Sequence[Sequence[str]]


def plain(rows: Grid, left: Collection[int] = (0,)) -> str:
    """A table for a terminal. The columns in `left` are flush left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'<' if at in left else '>'}{width}" for at, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)


def markdown(rows: Grid) -> str:
    """A Markdown table of cells that are escaped already."""
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def latex(rows: Grid, caption: str, label: str, columns: str = "", footer: int = 0) -> str:
    """A LaTeX table of cells that are escaped already. A rule sets the `footer` rows apart."""
    header, *body = (" & ".join(cells) + r" \\" for cells in rows)
    if footer:
        body.insert(-footer, r"\midrule")
    columns = columns or "l" + "r" * (len(rows[0]) - 1)
    return "\n".join(
        [
            r"\begin{table*}",
            r"\centering\small",
            rf"\caption{{{caption}}}",
            rf"\label{{{label}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table*}",
        ]
    )
