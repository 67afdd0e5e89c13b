from .jobs import Job, Trial, shard
from .planning import plan, sweep
from .search import Search
from .slurm import Slurm

__all__ = ["Job", "Search", "Slurm", "Trial", "plan", "shard", "sweep"]
