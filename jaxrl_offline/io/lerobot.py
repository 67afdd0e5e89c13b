"""LeRobot's folders (Cadene et al. 2024), in versions 2 and 3: Parquet parts with a row for each frame."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline.data.columns import layout
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.io.reading import Reading

_OBSERVED = "observation."
_NEEDED = "action", "episode_index", "frame_index"


def is_folder(path: Path) -> bool:
    return (path / "meta/info.json").is_file() and (path / "data").is_dir()


def read(path: Path, reading: Reading) -> Dataset:
    """Reads a folder without its cameras. Only next.success marks a terminal, since next.done includes time limits."""
    columns, cameras = _columns(path)
    observed = {name.removeprefix(_OBSERVED): x for name, x in columns.items() if name.startswith(_OBSERVED)}
    if absent := [name for name in _NEEDED if name not in columns] + ["observation.state"] * (not observed):
        raise InputError(f"{path}: the column {absent[0]} is missing")
    observed = layout.select(observed, reading.observation_keys, path)
    last = np.append(np.diff(columns["episode_index"]) != 0, True)
    data = Dataset.from_arrays(
        observed if len(observed) > 1 else next(iter(observed.values())),
        columns["action"],
        columns.get("next.reward"),
        terminals=last & (np.ravel(columns.get("next.success", False)) != 0),
        timeouts=last,
        source=str(path),
        resets="flags",
    )
    has_cameras = cameras or (path / "videos").is_dir()
    return dataclasses.replace(data, notes=("Its cameras are not read.",)) if has_cameras else data


def _columns(path: Path) -> tuple[dict[str, Any], bool]:
    """Returns the numeric columns, ordered by episode and frame, and whether there are images too."""
    import pyarrow as pa
    import pyarrow.dataset

    from jaxrl_offline.io.tables.files.sources import parquet_parts

    try:
        parts = pyarrow.dataset.dataset(list(map(str, parquet_parts(path / "data"))))
        images = [field.name for field in parts.schema if pa.types.is_struct(field.type)]
        table = parts.to_table([name for name in parts.schema.names if name not in images])
        table = table.sort_by([(name, "ascending") for name in _NEEDED[1:] if name in table.column_names])
        arrays = {name: table[name].to_numpy() for name in table.column_names}
        return {name: np.array(x.tolist()) if x.dtype == object else x for name, x in arrays.items()}, bool(images)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"{path}: cannot be read as LeRobot's data: {first_line(error)}") from None
