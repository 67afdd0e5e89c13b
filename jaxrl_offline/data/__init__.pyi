from . import goals, samplers
from .columns.schema import Schema
from .dataset import Dataset
from .operations import best_episodes, join, select_episodes, split, subsample
from .spaces import Box, Discrete

__all__ = [
    "Box",
    "Dataset",
    "Discrete",
    "Schema",
    "best_episodes",
    "goals",
    "join",
    "samplers",
    "select_episodes",
    "split",
    "subsample",
]
