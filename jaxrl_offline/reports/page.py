"""A comparison as one HTML file that needs nothing else, and its plots as files."""

import base64
import html
import os
import tempfile
from pathlib import Path

from jaxrl_offline._util import files
from jaxrl_offline.reports.comparison import Comparison
from jaxrl_offline.reports.figures import figure
from jaxrl_offline.reports.plots import plots_of

__all__ = ["save_plots", "write_report"]

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 75rem; margin: 2rem auto; padding: 0 1rem; }
h1 { overflow-wrap: anywhere; }
table { display: block; max-height: 80vh; overflow: auto; border-collapse: collapse; white-space: nowrap; }
th { position: sticky; top: 0; background: white; box-shadow: inset 0 -2px #222; }
th, td { padding: .25rem .7rem; text-align: left; }
tbody tr:nth-child(even) { background: #f3f4f6; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
p, figcaption { color: #555; font-size: .9rem; }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(32rem, 100%), 1fr)); gap: 2rem; }
figure { margin: 0; }
img { width: 100%; }
"""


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
        figures = "\n".join(_figure(image, caption) for image, caption in save_plots(comparison, scratch).items())
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{html.escape(title)}</title>
<style>{_STYLE}</style>
<h1>{html.escape(title)}</h1>
{comparison.by_method().render("html")}
<h2>Plots</h2>
<div class="plots">{figures or "No run has a score to plot."}</div>
<h2>Runs</h2>
{comparison.by_run().render("html")}
</html>
"""
    with files.replacing(path) as file:
        file.write(page.encode(errors="replace"))


def _figure(image: Path, caption: str) -> str:
    source = base64.b64encode(image.read_bytes()).decode()
    text = html.escape(caption)
    return f'<figure><img src="data:image/png;base64,{source}" alt="{text}"><figcaption>{text}</figcaption></figure>'
