"""Writing a table a part at a time. Text stays text, and the file appears only once it is whole."""

import contextlib
import csv
import decimal
import errno
import io
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from jaxrl_offline._util import files
from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.io.tables.cells import UserTable

Write = Callable[[UserTable, pa.Table], None]
"""Takes a part of the user's table, and the columns that follow it."""

_SUFFIXES = ".csv", ".tsv", ".parquet", ".xlsx"
_MAX_SHEET_ROWS = 1_048_575
_DIGITS_IN_A_SHEET = 15
_PLAIN_NUMBER = r"^(-?(0|[1-9]\d{0,14})(\.\d+)?)?$"
_FORMULA = r"^\s*[=+\-@]"
_HARMLESS = r"^\s*[+\-][\d.,' ]*([eE][+\-]?\d+)?\s*%?\s*$|^-inf$"


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: a table is written as {', '.join(_SUFFIXES)}")


@contextlib.contextmanager
def writer(path: Path) -> Iterator[Write]:
    suffix = path.suffix.lower()
    with files.replacing(path) as file:
        opened = {".parquet": _parquet, ".xlsx": _sheet}.get(suffix, _text)
        try:
            with opened(file, suffix) as write:
                yield write
        except pa.ArrowException as error:
            raise InputError(f"{path}: cannot hold this table: {first_line(error)}. Try .parquet or .csv") from None


def _flat(own: UserTable, added: pa.Table) -> tuple[list[str], list[pa.ChunkedArray]]:
    return [*(header for header, _ in own.flat), *added.column_names], [*(x for _, x in own.flat), *added.columns]


@contextlib.contextmanager
def _text(file: BinaryIO, suffix: str) -> Iterator[Write]:
    """Writes text with the separator and the decimal mark of the user's own file."""
    comma = None

    def write(own: UserTable, added: pa.Table) -> None:
        nonlocal comma
        separator = own.separator if own.separator in (";", "|") else ","
        separator = "\t" if suffix == ".tsv" else separator
        headers, columns = _flat(own, added)
        if comma is None:
            comma = own.decimal == "comma" or set().union(*own.proved.values()) == {"comma"}
            line = io.StringIO()
            csv.writer(line, delimiter=separator, lineterminator="\n").writerow(_inert(pa.array(headers)).to_pylist())
            file.write(line.getvalue().encode())
        cells = [_as_text(column, comma) for column in columns]
        texts = (column for column in cells if column.type == pa.string())
        special = any(pc.any(pc.match_substring_regex(text, f'["\r\n{separator}]')).as_py() for text in texts)
        options = pyarrow.csv.WriteOptions(
            include_header=False, delimiter=separator, quoting_style="needed" if special else "none"
        )
        pyarrow.csv.write_csv(pa.table(cells, headers), file, options)

    yield write


def _as_text(column: pa.ChunkedArray, decimal_comma: bool) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type) and decimal_comma:
        return pc.replace_substring(column.cast(pa.string()), ".", ",")
    is_number = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    return column if is_number else _inert(column.cast(pa.string()))


def _inert(text: Any) -> Any:
    """Escapes text that starts like a formula, which a spreadsheet would run."""
    risky = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, _HARMLESS))
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


@contextlib.contextmanager
def _parquet(file: BinaryIO, suffix: str) -> Iterator[Write]:
    with contextlib.ExitStack() as closing:
        output: Any = None

        def write(own: UserTable, added: pa.Table) -> None:
            nonlocal output
            cells = pa.table([*own.original.columns, *added.columns], [*own.original.column_names, *added.column_names])
            output = output or closing.enter_context(pyarrow.parquet.ParquetWriter(file, cells.schema))
            output.write_table(cells if cells.schema == output.schema else cells.cast(output.schema))

        yield write


def _as_numbers(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Converts a text column to numbers, unless a sheet would lose part of a cell, such as an id's zeros or digits."""
    if not pc.all(pc.match_substring_regex(text, _PLAIN_NUMBER)).as_py():
        return text
    return pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64())


@contextlib.contextmanager
def _sheet(file: BinaryIO, suffix: str) -> Iterator[Write]:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils.exceptions import IllegalCharacterError

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    rows = 0

    def cell(value: Any) -> Any:
        if isinstance(value, int | decimal.Decimal) and len(str(abs(value))) > _DIGITS_IN_A_SHEET:
            value = str(value)
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, value)
        text.data_type = "s"  # and no formula, whatever it starts with
        return text

    def write(own: UserTable, added: pa.Table) -> None:
        nonlocal rows
        headers, columns = _flat(own, added)
        if own.separator == "," and own.decimal != "comma":
            columns[: len(own.flat)] = map(_as_numbers, columns[: len(own.flat)])
        lines = [] if rows else [headers]
        rows += len(own)
        if rows > _MAX_SHEET_ROWS:
            raise InputError(f"A sheet holds at most {_MAX_SHEET_ROWS:,} rows. Write .csv or .parquet")
        try:
            for line in (*lines, *zip(*(column.to_pylist() for column in columns), strict=True)):
                sheet.append(list(map(cell, line)))
        except (IllegalCharacterError, ValueError, TypeError) as error:
            raise InputError(f"A sheet cannot hold this table: {first_line(error)}. Write .csv or .parquet") from None

    whole = io.BytesIO()  # an archive that fails halfway fails again when it is collected
    try:
        yield write
        book.save(whole)
    except Exception as error:
        if type(error).__name__ != "SerialisationError":  # a failed write, where openpyxl has found lxml
            raise
        raise OSError(errno.EIO, f"cannot write its sheet in {tempfile.gettempdir()}: {error}") from None
    finally:
        with contextlib.suppress(Exception):  # it may be closed, or fail as above
            sheet.close()
    file.write(whole.getbuffer())
