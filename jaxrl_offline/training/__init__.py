"""The compiled training loop, and what drives it."""

from jaxrl_offline.ope.policy.candidates import candidates
from jaxrl_offline.runs.folder import Result, RunFolder
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.launch import train
from jaxrl_offline.training.monitoring import Progress

__all__ = ["Options", "Progress", "Result", "RunFolder", "candidates", "train"]
