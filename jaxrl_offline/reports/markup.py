"""A table as plain text, Markdown, CSV, LaTeX or HTML. In each, a name stays text whatever characters it has."""

import csv
import dataclasses
import io
import math
import re
import statistics
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal

import jinja2

from jaxrl_offline.reports import latex
from jaxrl_offline.reports.text import cell, text_table

Format = Literal["text", "markdown", "csv", "latex", "html"]

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jaxrl_offline.reports"),
    autoescape=True,
    trim_blocks=True,
    undefined=jinja2.StrictUndefined,
)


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
    digits: int | None = None
    """Decimals of every number that is not whole. Unset: four significant digits, but in LaTeX `usual_digits`."""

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
        return dataclasses.replace(self, header=[self.header[i] for i in kept], rows=rows, bold=bold)

    def _lines(self) -> list[list[str]]:
        return [
            ["" if x is None else _one_line(cell(x, self.digits)) for x in row] for row in (self.header, *self.rows)
        ]

    def _is_text(self) -> list[bool]:
        return [any(isinstance(row[i], str) for row in self.rows) for i in range(len(self.header))]

    def _text(self) -> str:
        rows = [[_one_line(x) if isinstance(x, str) else x for x in row] for row in self.rows]
        return "\n\n".join(filter(None, [text_table(self.header, rows, "", self.digits), "\n".join(self.notes)]))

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
        numbers = [x for row in self.rows for x in row if isinstance(x, float)]
        lines = dataclasses.replace(self, digits=usual_digits(numbers) if self.digits is None else self.digits)._lines()
        return latex.table(lines, list(map(_one_line, self.notes)), self.bold, self.rules)

    def _html(self) -> str:
        header, *rows = self._lines()
        template = TEMPLATES.get_template("table.html")
        return template.render(header=header, rows=rows, is_text=self._is_text(), notes=self.notes).rstrip()


def usual_digits(values: Iterable[float]) -> int:
    """Returns one number of decimals for a table: enough for three digits of a typical value, and at least one."""
    typical = statistics.median([abs(x) for x in values if x and math.isfinite(x)] or [10])
    return min(max(2 - math.floor(math.log10(typical)), 1), 9)


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)
