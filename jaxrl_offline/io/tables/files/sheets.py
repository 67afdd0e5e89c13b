"""An Excel workbook's sheet."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxrl_offline.data.checks.limits import check_fits
from jaxrl_offline.data.columns.names import listed
from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.files.text import LINES_ABOVE_HEADER, likeness


def read(path: Path, expected: Sequence[str], sheet: str | None) -> UserTable:
    try:
        with zipfile.ZipFile(path) as archive:
            check_fits(path, 2 * sum(member.file_size for member in archive.infolist()))
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except InputError:
        raise
    except Exception as error:  # the zip, XML and workbook layers each have their own
        raise InputError(f"{path}: cannot be read as a workbook: {first_line(error)}") from None
    filled = [name for name, frame in sheets.items() if frame.size]
    chosen = [name for name in filled if sheet is None or name.lower() == sheet.lower()]
    if len(chosen) != 1:
        raise InputError(
            f"{path}: name one of its sheets with --sheet: {listed(filled)}" if filled else f"{path}: holds no rows"
        )
    cells = sheets[chosen[0]].to_numpy()
    top = [list(map(str, row)) for row in cells[:LINES_ABOVE_HEADER]]
    above = max(range(len(top)), key=lambda line: likeness(top[line], expected))
    columns = [_column(values) for values in cells[above + 1 :].T]
    lines = np.arange(above + 2, len(cells) + 1)
    return UserTable(str(path), pa.table(columns, top[above]), np.column_stack([lines, lines]))


def _column(cells: np.ndarray) -> pa.Array:
    values = [None if cell == "" or pd.isna(cell) else cell for cell in cells]
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) == 1 or kinds == {int, float}:
        return pa.array(values)
    return pa.array([None if value is None else as_text(value) for value in values], pa.string())


def as_text(value: Any) -> str:
    """Writes a cell as unambiguous text: 1.234 would look like grouped thousands, so it becomes 1.2340."""
    has_three_decimals = isinstance(value, float) and str(value)[-4:-3] == "."
    return f"{value}0" if has_three_decimals else str(value)
