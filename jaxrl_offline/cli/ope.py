"""The flags that the ope commands share."""

import dataclasses
from pathlib import Path
from typing import Literal

import tyro

from jaxrl_offline import settings
from jaxrl_offline._util import files
from jaxrl_offline.errors import InputError
from jaxrl_offline.reports.figures import check_figure_path
from jaxrl_offline.settings import real, static


@dataclasses.dataclass(frozen=True, kw_only=True)
class Judging:
    confidence: float = real(0.95, above=0, below=1)
    """Confidence level of the intervals."""
    seed: int = static(0, at_least=0, below=2**32)
    """Seed of the folds and the resamples."""
    plot: Path | None = None
    """Draw the intervals in this .png, .pdf or .svg file."""
    html: Path | None = None
    """Write a page for the person who decides: the finding, intervals, overlap, balance and assumptions."""
    overwrite: bool = False
    """Replace an --html or a --plot that exists."""
    json: bool = False
    """Print one JSON object in place of the table."""

    def check(self) -> None:
        settings.check(self)
        if self.plot:
            check_figure_path(self.plot)
        if self.html and self.html.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{self.html}: a page's name ends in .html")
        for output in filter(None, [self.plot, self.html]):
            files.check_output(output, self.overwrite)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfTable(Judging):
    """The flags of a command that fits its models to a one-step table."""

    log: tyro.conf.Positional[Path]
    """A table, such as a CSV, Excel or Parquet file."""
    models: Literal["auto", "linear"] = "auto"
    """auto adds boosted trees to the linear propensity and outcome models where cross-validation favours them."""
