"""A comparison as one HTML file that needs nothing else, and its plots as files."""

import base64
import os
import tempfile
from pathlib import Path

from jaxrl_offline._util import files
from jaxrl_offline.reports.comparison import Comparison
from jaxrl_offline.reports.figures import figure
from jaxrl_offline.reports.markup import TEMPLATES
from jaxrl_offline.reports.plots import plots_of


def save_plots(comparison: Comparison, folder: str | os.PathLike) -> dict[Path, str]:
    """Writes a PNG file for each plot, and returns their captions."""
    captions = {}
    for plot in plots_of(comparison):
        captions[path := files.path(folder) / f"{plot.name}.png"] = plot.caption
        with figure(path, size=(8.0, 4.0)) as axes:
            plot.draw(axes)
    return captions


def write_report(comparison: Comparison, path: str | os.PathLike, title: str = "Runs") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        captions = save_plots(comparison, scratch)
        plots = [(base64.b64encode(image.read_bytes()).decode(), caption) for image, caption in captions.items()]
    page = TEMPLATES.get_template("comparison.html").render(title=title, comparison=comparison, plots=plots)
    with files.replacing(path) as file:
        file.write(page.encode(errors="replace"))
