"""A table as plain text, Markdown, CSV, LaTeX or HTML. In each, a name stays text whatever characters it has."""

import csv
import dataclasses
import io
import re
from collections.abc import Collection, Sequence
from typing import Any, Literal

import jinja2

from jaxrl_offline.reports.text import cell, text_table

Format = Literal["text", "markdown", "csv", "latex", "html"]

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jaxrl_offline.reports"),
    autoescape=True,
    trim_blocks=True,
    undefined=jinja2.StrictUndefined,
)

_LATEX = {x: f"\\{x}" for x in "&%$#_{}"} | {x: f"{{{x}}}" for x in "[]*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
_LATEX |= {"†": r"\dag{}"}


@dataclasses.dataclass(frozen=True)
class Table:
    """A table whose cells are text, numbers, or None to stay empty."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    notes: Sequence[str] = ()
    bold: Collection[tuple[int, int]] = ()
    """Rows and columns of the cells that LaTeX sets in bold."""
    rules: Collection[int] = ()
    """The rows above which LaTeX draws a line."""

    def render(self, format: Format = "text") -> str:
        """Renders the table in a format. CSV has every digit and no notes. LaTeX needs booktabs."""
        return getattr(self, f"_{format}")()

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.header, row, strict=True)) for row in self.rows]

    def without_empty_columns(self) -> "Table":
        return self.without_columns({i for i in range(len(self.header)) if all(row[i] is None for row in self.rows)})

    def without_columns(self, columns: Collection[int]) -> "Table":
        kept = [i for i in range(len(self.header)) if i not in columns]
        rows = [[row[i] for i in kept] for row in self.rows]
        bold = {(row, kept.index(column)) for row, column in self.bold}
        return Table([self.header[i] for i in kept], rows, self.notes, bold, self.rules)

    def _lines(self) -> list[list[str]]:
        return [["" if x is None else _one_line(cell(x)) for x in row] for row in (self.header, *self.rows)]

    def _is_text(self) -> list[bool]:
        return [any(isinstance(row[i], str) for row in self.rows) for i in range(len(self.header))]

    def _text(self) -> str:
        rows = [[_one_line(x) if isinstance(x, str) else x for x in row] for row in self.rows]
        return "\n\n".join(filter(None, [text_table(self.header, rows, missing=""), "\n".join(self.notes)]))

    def _markdown(self) -> str:
        def escape(text: str) -> str:
            return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)

        header, *rows = ([escape(text) for text in line] for line in self._lines())
        rule = ["---" if text else "--:" for text in self._is_text()]
        table = "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *rows))
        return "\n\n".join([table, *(escape(_one_line(note)) for note in self.notes)])

    def _csv(self) -> str:
        def inert(value: Any) -> Any:
            """Escapes text that starts like a formula, which a spreadsheet would run."""
            return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in (self.header, *self.rows))
        return text.getvalue().removesuffix("\n")

    def _latex(self) -> str:
        def escape(text: str) -> str:
            return re.sub("-(?=-)", "-{}", text.translate(str.maketrans(_LATEX)))

        def typeset(row: int, line: list[str]) -> str:
            cells = [rf"\textbf{{{escape(x)}}}" if (row, i) in self.bold else escape(x) for i, x in enumerate(line)]
            return "\\midrule\n" * (row in self.rules) + " & ".join(cells) + r" \\"

        header, *rows = (typeset(row, line) for row, line in enumerate(self._lines(), -1))
        columns = "".join("l" if text else "r" for text in self._is_text())
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        notes = [rf"\par{{\footnotesize {escape(_one_line(note))}\par}}" for note in self.notes]
        return "\n".join([*lines, r"\end{tabular}", *notes])

    def _html(self) -> str:
        header, *rows = self._lines()
        template = TEMPLATES.get_template("table.html")
        return template.render(header=header, rows=rows, is_text=self._is_text(), notes=self.notes).rstrip()


def highest(values: Sequence[Sequence[float | None]], first_column: int) -> set[tuple[int, int]]:
    """Returns the position of each row's highest value for `Table.bold`, in rows with more than one value."""
    places: set[tuple[int, int]] = set()
    for row, line in enumerate(values):
        known = [value for value in line if value is not None]
        if len(known) > 1:
            places |= {(row, column) for column, value in enumerate(line, first_column) if value == max(known)}
    return places


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)
