"""Figures that are drawn without pyplot, so that no global state changes and no screen is needed."""

import contextlib
import os
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrl_offline._util import files
from jaxrl_offline.errors import InputError

_FORMATS = (".png", ".pdf", ".svg")
_LONGEST_LABEL = 44


def check_figure_path(path: str | os.PathLike) -> None:
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: a plot's name ends in {', '.join(_FORMATS)}")


@contextlib.contextmanager
def figure(
    path: str | os.PathLike,
    columns: int = 1,
    size: tuple[float, float] = (6.4, 4.0),
    rows: int = 1,
    for_paper: bool = False,
) -> Iterator[Any]:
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
        "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    }
    if for_paper:
        style |= {"font.size": 8, "axes.titlesize": "medium", "lines.linewidth": 1.2}
    with matplotlib.rc_context(style):
        canvas = Figure(figsize=size, layout="constrained")
        yield canvas.subplots(rows, columns)
        for axis in (axis for axes in canvas.axes for axis in (axes.xaxis, axes.yaxis)):
            if axis.get_scale() in ("log", "symlog"):  # its usual labels are written as mathematics
                if isinstance(axis.get_major_formatter(), LogFormatter):
                    axis.set_major_formatter(lambda x, _: f"{x:g}".replace("-", "\N{MINUS SIGN}"))
                axis.set_minor_formatter("")
        with files.replacing(path) as file:
            canvas.savefig(file, format=Path(path).suffix[1:].lower(), dpi=200 if for_paper else 110)


def legend(axes: Any, lines: Mapping[str, Any]) -> None:
    """Puts the legend beside the plot."""
    axes.legend(lines.values(), _labels(lines), loc="center left", bbox_to_anchor=(1, 0.5))


def legend_below(canvas: Any, lines: Mapping[str, Any]) -> None:
    """Puts one legend under all the plots, in as many columns as fit."""
    longest = min(max(map(len, lines)), _LONGEST_LABEL)
    fitting = max(1, int(canvas.get_figwidth() / (0.6 + 0.065 * longest)))
    canvas.legend(lines.values(), _labels(lines), loc="outside lower center", ncols=fitting)


def _labels(names: Iterable[str]) -> list[str]:
    """Matplotlib hides a label that starts with _, so each gets a space first."""
    return [" " + textwrap.fill(name, _LONGEST_LABEL, break_on_hyphens=False, max_lines=3) for name in names]
