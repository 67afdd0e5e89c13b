"""The compiled loop, run folders and stored policies."""

from jaxrl_offline.training.export import export_policy
from jaxrl_offline.training.folder import Result, RunFolder, find_runs
from jaxrl_offline.training.frames import results_frame
from jaxrl_offline.training.judging import candidates
from jaxrl_offline.training.launch import train
from jaxrl_offline.training.monitoring import Progress
from jaxrl_offline.training.options import Options
from jaxrl_offline.training.policy import Policy, load_policy

__all__ = [
    "Options",
    "Policy",
    "Progress",
    "Result",
    "RunFolder",
    "candidates",
    "export_policy",
    "find_runs",
    "load_policy",
    "results_frame",
    "train",
]
