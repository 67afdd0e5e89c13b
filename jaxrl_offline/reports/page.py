"""A comparison as one HTML file that needs nothing else, and its plots as files."""

import base64
import itertools
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from jaxrl_offline._util import files
from jaxrl_offline.reports.comparison import Comparison
from jaxrl_offline.reports.figures import figure
from jaxrl_offline.reports.markup import TEMPLATES
from jaxrl_offline.reports.plots import plots_of


def save_plots(
    comparison: Comparison, folder: str | os.PathLike, formats: Sequence[str] = ("png",), metrics: Sequence[str] = ()
) -> dict[Path, str]:
    """Writes each plot in each format, and returns the files' captions."""
    captions = {}
    for plot, format in itertools.product(plots_of(comparison, metrics), formats):
        captions[path := files.path(folder) / f"{plot.name}.{format}"] = plot.caption
        with figure(path, plot.columns, plot.size, plot.rows, for_paper=True) as axes:
            plot.draw(axes)
    return captions


def write_report(
    comparison: Comparison, path: str | os.PathLike, title: str = "Runs", metrics: Sequence[str] = ()
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        captions = save_plots(comparison, scratch, metrics=metrics)
        plots = [(base64.b64encode(image.read_bytes()).decode(), caption) for image, caption in captions.items()]
    page = TEMPLATES.get_template("comparison.html").render(title=title, comparison=comparison, plots=plots)
    with files.replacing(path) as file:
        file.write(page.encode(errors="replace"))
