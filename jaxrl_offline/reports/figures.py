"""Figures that are drawn without pyplot, so that no global state changes and no screen is needed."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrl_offline._util import files
from jaxrl_offline.errors import InputError

_FORMATS = (".png", ".pdf", ".svg")


def check_figure_path(path: str | os.PathLike) -> None:
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: a plot's name ends in {', '.join(_FORMATS)}")


@contextlib.contextmanager
def figure(path: str | os.PathLike, columns: int = 1, size: tuple[float, float] = (6.4, 4.0)) -> Iterator[Any]:
    """Yields the axes to draw on, then saves them. Labels are shown as typed, never read as mathematics."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogFormatter

    check_figure_path(path)
    style: Any = {
        "text.parse_math": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    with matplotlib.rc_context(style):
        canvas = Figure(figsize=size, layout="constrained")
        yield canvas.subplots(1, columns)
        for axis in (axis for axes in canvas.axes for axis in (axes.xaxis, axes.yaxis)):
            if axis.get_scale() == "log":  # its usual labels are written as mathematics
                if isinstance(axis.get_major_formatter(), LogFormatter):
                    axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
        with files.replacing(path) as file:
            canvas.savefig(file, format=Path(path).suffix[1:].lower(), dpi=110)
