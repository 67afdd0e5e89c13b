"""Logged data: the one Dataset type, its checks and operations, a reader for each format, and the samplers."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxrl_offline.data.dataset import Dataset, Transitions
from jaxrl_offline.data.operations import best_episodes, join, select_episodes, split, subsample
from jaxrl_offline.data.reading import Reading
from jaxrl_offline.data.schema import Schema
from jaxrl_offline.data.sources import load_dataset, save_dataset
from jaxrl_offline.data.spaces import Box, Discrete
from jaxrl_offline.data.summary import summarize

if TYPE_CHECKING:
    from jaxrl_offline.data import samplers

__all__ = [
    "Box",
    "Dataset",
    "Discrete",
    "Reading",
    "Schema",
    "Transitions",
    "best_episodes",
    "join",
    "load_dataset",
    "samplers",
    "save_dataset",
    "select_episodes",
    "split",
    "subsample",
    "summarize",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, because the data tools should not wait for JAX.
    if name == "samplers":
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
