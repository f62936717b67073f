"""One table, as text, Markdown, HTML and LaTeX."""

import dataclasses
import html
import re
import textwrap
import unicodedata
from collections.abc import Callable, Sequence

from jaxmetrics.report.figures import Figure

Cell = str | Figure
Row = Sequence[Cell]

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # a row's `\\` would take them as options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)


def _one_line(text: str) -> str:
    return re.sub(r"\s", " ", text)


def _plain(cell: Cell) -> str:
    return cell.text + "*" * cell.stars if isinstance(cell, Figure) else _one_line(cell)


def _markdown(cell: Cell) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", _plain(cell))


def _html(cell: Cell) -> str:
    if isinstance(cell, Figure) and cell.stars:
        # Stars take no width, so that the digits stay in line.
        return f'{html.escape(cell.text)}<sup style="display:inline-block;width:0">{"*" * cell.stars}</sup>'
    return html.escape(_plain(cell))


def _latex(cell: Cell) -> str:
    if isinstance(cell, str):
        return re.sub("-(?=-)", "-{}", _one_line(cell).translate(_LATEX))
    number = re.sub(r"e([+-]\d+)", lambda power: rf"\times 10^{{{int(power[1])}}}", cell.text).replace(
        ",", "{,}"
    )
    return f"${number}{'{}^{' + '*' * cell.stars + '}' if cell.stars else ''}$" if number else ""


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _padded(text: str, width: int, share_on_left: float) -> str:
    spare = width - _width(text)
    return " " * int(spare * share_on_left) + text + " " * (spare - int(spare * share_on_left))


def _on_the_point(column: Sequence[Cell]) -> list[str]:
    """Pad the figures of a column so that their decimal points line up."""
    parts = {k: _plain(cell).partition(".") for k, cell in enumerate(column) if isinstance(cell, Figure)}
    before = max((len(whole) for whole, _, _ in parts.values()), default=0)
    after = max((len(point + rest) for _, point, rest in parts.values()), default=0)
    return [
        parts[k][0].rjust(before) + "".join(parts[k][1:]).ljust(after) if k in parts else _plain(cell)
        for k, cell in enumerate(column)
    ]


@dataclasses.dataclass(frozen=True, repr=False)
class Table:
    """A summary or a comparison of fits. It prints as text, and shows as HTML in a notebook."""

    header: Sequence[Row]
    sections: Sequence[Sequence[Row]]
    title: str = ""
    facts: Sequence[tuple[str, str]] = ()
    notes: Sequence[str] = ()
    centered: bool = False

    def _cells(self, render: Callable[[Cell], str]) -> list[list[list[str]]]:
        return [[list(map(render, row)) for row in rows] for rows in (self.header, *self.sections)]

    def to_text(self) -> str:
        parts = [self.header, *self.sections]
        columns = [
            _on_the_point(column) for column in zip(*(row for rows in parts for row in rows), strict=True)
        ]
        widths = [max(map(_width, column)) for column in columns]
        shares = [0.0] + [0.5 if self.centered else 1.0] * (len(widths) - 1)
        rows = ("   ".join(map(_padded, row, widths, shares)).rstrip() for row in zip(*columns, strict=True))
        rule = "-" * (sum(widths) + 3 * (len(widths) - 1))
        label_width = max((len(label) for label, _ in self.facts), default=0) + 1
        lines = [_one_line(self.title)] if self.title else []
        lines += [f"{label + ':':<{label_width}} {_one_line(value)}" for label, value in self.facts]
        for part in parts:
            lines += [rule, *(next(rows) for _ in part)]
        notes = [line for note in self.notes for line in textwrap.wrap(note, max(len(rule), 72))]
        return "\n".join([*lines, rule, *notes])

    def to_markdown(self) -> str:
        header, *sections = self._cells(_markdown)
        titles = [" ".join(column).strip() for column in zip(*header, strict=True)]
        rows = [titles, [":--"] + [":-:" if self.centered else "--:"] * (len(titles) - 1)]
        rows += [row for section in sections for row in section]
        paragraphs = [
            (f"**{_markdown(self.title)}**" if self.title else ""),
            "\n".join(f"- {label}: {_markdown(value)}" for label, value in self.facts),
            "\n".join(f"| {' | '.join(row)} |" for row in rows),
            *map(_markdown, self.notes),
        ]
        return "\n\n".join(filter(None, paragraphs))

    def to_html(self) -> str:
        def line(row: list[str], tag: str) -> str:
            sides = ["left"] + ["center" if self.centered else "right"] * (len(row) - 1)
            cells = zip(row, sides, strict=True)
            return "".join(
                f'<{tag} style="text-align:{side};padding:0.1em 1em">{cell}</{tag}>' for cell, side in cells
            )

        def part(rows: list[list[str]], name: str, tag: str) -> str:
            inside = "\n".join(f"<tr>{line(row, tag)}</tr>" for row in rows)
            return f'<{name} style="border-top:1px solid;border-bottom:1px solid">\n{inside}\n</{name}>'

        header, *sections = self._cells(_html)
        above = [f"<strong>{_html(self.title)}</strong>"] if self.title else []
        above += [f"{label}: {_html(value)}" for label, value in self.facts]
        return "\n".join(
            [
                '<div class="tex2jax_ignore mathjax_ignore">',  # or a notebook reads two $ signs as maths
                *([f"<p>{'<br>'.join(above)}</p>"] if above else []),
                '<table style="border-collapse:collapse">',
                part(header, "thead", "th"),
                *(part(rows, "tbody", "td") for rows in sections),
                "</table>",
                *([f"<p><small>{'<br>'.join(map(_html, self.notes))}</small></p>"] if self.notes else []),
                "</div>",
            ]
        )

    def to_latex(self) -> str:
        """A `tabular` between its facts and notes. It needs no package."""
        lines = [rf"\noindent\textbf{{{_latex(self.title)}}}\par"] if self.title else []
        lines += [rf"\noindent {label}: {_latex(value)}\par" for label, value in self.facts]
        lines += [
            rf"\begin{{tabular}}{{l{('c' if self.centered else 'r') * (len(self.header[0]) - 1)}}}",
            r"\hline",
        ]
        for rows in self._cells(_latex):
            lines += [*(" & ".join(row) + r" \\" for row in rows), r"\hline"]
        lines += [r"\end{tabular}", *(rf"\par{{\footnotesize {_latex(note)}\par}}" for note in self.notes)]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html()
