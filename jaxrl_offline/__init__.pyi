from . import (
    agents,
    data,
    divergences,
    dynamics,
    envs,
    estimators,
    improvement,
    linear,
    nn,
    ope,
    reports,
    sweeps,
    training,
)
from .data import Dataset
from .envs import collect, evaluate, make_env
from .errors import InputError
from .experiments.benchmarks.recipes import generate
from .improvement import improve
from .io.sources import load_dataset, save_dataset
from .policy.loading import load_policy
from .policy.trained import Policy
from .runs.frames import curves_frame, results_frame
from .training import train

__version__: str

__all__ = [
    "Dataset",
    "InputError",
    "Policy",
    "agents",
    "collect",
    "curves_frame",
    "data",
    "divergences",
    "dynamics",
    "envs",
    "estimators",
    "evaluate",
    "generate",
    "improve",
    "improvement",
    "linear",
    "load_dataset",
    "load_policy",
    "make_env",
    "nn",
    "ope",
    "reports",
    "results_frame",
    "save_dataset",
    "sweeps",
    "train",
    "training",
]
