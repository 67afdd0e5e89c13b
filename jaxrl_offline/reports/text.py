"""Plain tables. They are never wrapped or cut to a terminal's width, so paths can be copied from them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any


def cell(value: Any, digits: int | None = None) -> str:
    """Formats a cell: text as it is, numbers to `digits` decimals or four significant ones, and else a dash."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float) and digits is not None:
        return f"{value:z.{digits}f}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
    return str(value)


def text_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], missing: str = "-", digits: int | None = None
) -> str:
    """Formats aligned columns, with text to the left and numbers to the right."""
    rows = list(rows)
    columns = []
    for i, title in enumerate(header):
        texts = [title, *(missing if row[i] is None else cell(row[i], digits) for row in rows)]
        width = max(map(len, texts))
        align = str.ljust if any(isinstance(row[i], str) for row in rows) else str.rjust
        columns.append([align(text, width) for text in (title, "-" * width, *texts[1:])])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))
