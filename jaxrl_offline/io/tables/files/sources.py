"""Opening whatever holds a table: whole, or a part at a time."""

import csv
import dataclasses
import io
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxrl_offline._util import files
from jaxrl_offline.data.checks.limits import check_fits
from jaxrl_offline.data.columns.names import natural_order
from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.files import text
from jaxrl_offline.io.tables.numbers import Decimal

_ROWS_AT_ONCE = 65_536
_PARQUET = (".parquet", ".pq")


def read_table(
    source: Any, expected: Sequence[str], decimal: Decimal | None = None, sheet: str | None = None
) -> UserTable:
    """Reads a path or a DataFrame. The `expected` names find the header among the lines of a title."""
    found = []
    size = 0
    for part in read_in_parts(source, expected, decimal, sheet):
        found.append(part)
        size += part.original.nbytes
        check_fits(part.source, 2 * size)
    try:
        alike = all(part.original.schema == found[0].original.schema for part in found)
        cells = pa.concat_tables([part.original for part in found], promote_options="none" if alike else "permissive")
    except pa.ArrowException as error:
        raise InputError(f"{found[0].source}: cannot be read as a table: {first_line(error)}") from None
    pa.default_memory_pool().release_unused()  # NumPy, which allocates next, cannot use what Arrow keeps
    return dataclasses.replace(found[0], original=cells, places=np.concatenate([part.places for part in found]))


def read_in_parts(
    source: Any, expected: Sequence[str], decimal: Decimal | None = None, sheet: str | None = None
) -> Iterator[UserTable]:
    """Yields a table in parts, without blank rows. Only a workbook and a DataFrame come whole."""
    is_path = isinstance(source, str | os.PathLike)
    name = files.path(source) if is_path else "table"
    proved: dict[str, set[Decimal]] = {}
    rows = 0
    try:
        for part in _of_path(Path(name), expected, sheet) if is_path else [of_frame(source)]:
            part = dataclasses.replace(part.only(~_blank(part.original)), decimal=decimal, proved=proved)
            if len(part) and part.places[0, 1]:
                part.places[:, 0] = rows + 1 + np.arange(len(part))
            rows += len(part)
            yield from [part] if len(part) else []
    except (pa.ArrowException, OSError, UnicodeDecodeError, csv.Error) as error:
        if isinstance(error, UnicodeDecodeError) or "UTF8" in str(error):
            raise InputError(f"{name}: not UTF-8 text. Save it as CSV UTF-8") from None
        raise InputError(f"{name}: cannot be read as a table: {first_line(error)}") from None
    if not rows:
        raise InputError(f"{name}: holds no rows")


def of_frame(frame: Any) -> UserTable:
    if not hasattr(frame, "iloc"):
        raise InputError(f"A table is a path or a pandas DataFrame, not a {type(frame).__name__}")
    from pandas.api.types import infer_dtype

    from jaxrl_offline.io.tables.files.sheets import as_text

    mixed = [name for name, cells in frame.items() if cells.dtype == object and _mixes_text(infer_dtype(cells), cells)]
    frame = frame.copy(deep=False)
    for name in mixed:
        frame[name] = frame[name].map(as_text, na_action="ignore")
    try:
        return _numbered("table", pa.Table.from_pandas(frame), 0)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise InputError(f"table: {'; '.join(map(str, error.args))}") from None


def _mixes_text(kind: str, cells: Any) -> bool:
    return kind.startswith("mixed") and any(isinstance(cell, str) for cell in cells)


def _of_path(path: Path, expected: Sequence[str], sheet: str | None) -> Iterator[UserTable]:
    if not path.exists():
        raise InputError(f"{path}: no such file")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".xlsx":
        from jaxrl_offline.io.tables.files import sheets

        yield sheets.read(path, expected, sheet)
    elif path.is_dir() or suffix in (*_PARQUET, ".json", ".jsonl", ".ndjson"):
        first = 0
        for cells in _parquet(path) if path.is_dir() or suffix in _PARQUET else _json_lines(path):
            yield _numbered(str(path), cells, first)
            first += len(cells)
    else:
        yield from text.parts(path, expected)


def _numbered(source: str, cells: pa.Table, first: int) -> UserTable:
    return UserTable(source, cells, (first + np.arange(len(cells)))[:, None] * [1, 0])


def parquet_parts(folder: Path) -> list[Path]:
    """Lists the parts in natural order. Names that start with . or _ are the writers' bookkeeping, and are skipped."""
    found = (x.relative_to(folder) for x in folder.rglob("*") if x.suffix.lower() in _PARQUET and x.is_file())
    visible = [x for x in found if not any(name.startswith((".", "_")) for name in x.parts)]
    return [folder / x for x in sorted(visible, key=lambda x: natural_order(str(x)))]


def _parquet(path: Path) -> Iterator[pa.Table]:
    import pyarrow.dataset
    import pyarrow.parquet

    parts = [str(x) for x in (parquet_parts(path) if path.is_dir() else [path])]
    if not parts:
        raise InputError(f"{path}: this folder holds no Parquet files")
    schemas = [pyarrow.parquet.read_schema(part) for part in parts]
    for part, schema in zip(parts, schemas, strict=True):
        if odd := set(schema.names) ^ set(schemas[0].names):
            raise InputError(f"{part}: only one of this file and {parts[0]} has the column {min(odd)}")
    # Folders such as region=north are columns too.
    layout = {"partitioning": "hive", "partition_base_dir": str(path)} if path.is_dir() else {}
    schema = pa.unify_schemas([pyarrow.dataset.dataset(parts, **layout).schema, *schemas], promote_options="permissive")
    for part in pyarrow.dataset.dataset(parts, schema, **layout).get_fragments():
        for group in part.split_by_row_group(schema=schema):
            batches = group.to_batches(schema, batch_size=_ROWS_AT_ONCE, batch_readahead=0, use_threads=False)
            yield from map(pa.table, batches)


def _json_lines(path: Path) -> Iterator[pa.Table]:
    import pyarrow.json

    with io.BufferedReader(text.opened(path)) as file:
        while lines := b"".join(itertools.islice(file, _ROWS_AT_ONCE)):
            if lines.strip():
                yield pyarrow.json.read_json(io.BytesIO(lines), pyarrow.json.ReadOptions(block_size=len(lines) + 1))


def _blank(cells: pa.Table) -> np.ndarray:
    blank = np.ones(len(cells), bool)
    for column in cells.columns:
        if not blank.any():
            break
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        empty = pc.equal(pc.utf8_trim_whitespace(column.fill_null("")), "") if is_text else column.is_null()
        blank &= empty.to_numpy()
    return blank
