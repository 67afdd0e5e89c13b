from ._exports import Options, Result, RunFolder, candidates
from .launch import train
from .monitoring import Progress

__all__ = ["Options", "Progress", "Result", "RunFolder", "candidates", "train"]
