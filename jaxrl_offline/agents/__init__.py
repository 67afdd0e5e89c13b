"""The agents. Each is one module with a `Config` and a `make(config, spec)` that returns an `Agent`."""

from jaxrl_offline.agents import abm, awac, awr, bc, bear, brac, cql, ensemble, iql, losses, rebrac, td3bc
from jaxrl_offline.agents.interface import Agent, Batch, Memory, Metrics, Replay, Spec

__all__ = [
    "Agent",
    "Batch",
    "Memory",
    "Metrics",
    "Replay",
    "Spec",
    "abm",
    "awac",
    "awr",
    "bc",
    "bear",
    "brac",
    "cql",
    "ensemble",
    "iql",
    "losses",
    "rebrac",
    "td3bc",
]
