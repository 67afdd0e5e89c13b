"""The compiled loop, run folders and stored policies."""

from typing import TYPE_CHECKING, Any

from jaxrl_offline.training.export import export_policy
from jaxrl_offline.training.folder import Result, RunFolder, find_runs
from jaxrl_offline.training.frames import results_frame
from jaxrl_offline.training.judging import candidates
from jaxrl_offline.training.launch import train
from jaxrl_offline.training.monitoring import Progress
from jaxrl_offline.training.onnx_export import export_onnx
from jaxrl_offline.training.options import Options
from jaxrl_offline.training.policy import Policy, load_policy

if TYPE_CHECKING:
    from jaxrl_offline.training.prediction import predict_table

__all__ = [
    "Options",
    "Policy",
    "Progress",
    "Result",
    "RunFolder",
    "candidates",
    "export_onnx",
    "export_policy",
    "find_runs",
    "load_policy",
    "predict_table",
    "results_frame",
    "train",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, because training should not wait for Arrow.
    if name == "predict_table":
        from jaxrl_offline.training import prediction

        return prediction.predict_table
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
