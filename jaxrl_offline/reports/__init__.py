"""Tables and plots."""

from jaxrl_offline import _moved
from jaxrl_offline.reports.curves import plot_learning_curves
from jaxrl_offline.reports.text import text_table

__all__ = ["plot_learning_curves", "text_table"]

__path__.append(_moved.folder_for("reports"))
