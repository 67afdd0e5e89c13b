"""What an experiment returns."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

from jaxrl_offline.reports.figures import figure
from jaxrl_offline.reports.text import text_table

Rows = list[dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Report:
    tables: dict[str, Rows]
    notes: list[str]
    draw: Callable[[Any], None]
    """Draws on one axes, or on an array of `panels` of them."""
    panels: int = 1

    def text(self) -> str:
        tables = [
            f"{title}\n\n{text_table(list(rows[0]), [list(row.values()) for row in rows])}"
            for title, rows in self.tables.items()
        ]
        return "\n\n".join([*tables, "\n".join(self.notes)])

    def plot(self, path: str | os.PathLike) -> None:
        with figure(path, self.panels, size=(2.5 + 4 * self.panels, 3.8)) as axes:
            self.draw(axes)


def column(rows: Rows, name: str) -> list[Any]:
    return [row[name] for row in rows]
