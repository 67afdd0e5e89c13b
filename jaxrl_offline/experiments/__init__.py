"""Experiments whose results the docs quote. Each has a `Settings` and a `run(settings)` that gives a `Report`.

Those in `OF_COMMANDS` test the commands themselves, flags and files included, so their `run` takes `main`.
"""

import importlib
from types import ModuleType
from typing import NamedTuple

from jaxrl_offline.errors import InputError, suggestion


class _Entry(NamedTuple):
    cost: str
    summary: str


EXPERIMENTS = {
    "published": _Entry(
        "1 s", "Whole published runs on regenerated data; --train repeats them, which takes many hours"
    ),
    "d4rl": _Entry("weeks", "D4RL's tables beside the published ones; --family chooses, --steps shortens"),
    "ogbench": _Entry("months", "Success rates on OGBench's goals or single tasks (needs the ogbench extra)"),
    "regrown": _Entry("4 h", "Twelve agents on full-size stand-in data, collected from policies (needs --policies)"),
    "simulators": _Entry("6 min", "The rebuilt simulators against real rows and published returns (needs --policies)"),
    "double-robustness": _Entry("10 s", "DR is unbiased if either of its two models is right"),
    "kang-schafer": _Entry("40 s", "A mean with missing outcomes, where linear models of both kinds are wrong"),
    "dudik2011": _Entry("4 min", "Bias and RMSE of DM, IPS and DR on nine UCI sets (needs --data-dir)"),
    "coverage": _Entry("8 min", "How often 95% intervals hold the exact value, as overlap shrinks"),
    "false-gains": _Entry("3 h", "How often the commands say better where nothing is gained, and where something is"),
    "improve": _Entry("2 h", "What improve gains, and how often it misleads, in worlds with known values"),
    "sepsis": _Entry("1 min", "Errors of the sequential estimators on ICU-Sepsis (needs the sepsis extra)"),
    "selection": _Entry("5 min", "Pendulum policies ranked from logs, against rollouts"),
    "exact-values": _Entry("20 min", "Every estimator of ope policy against the exact values of tabular MDPs"),
    "ratios": _Entry("1 min", "Stationary ratios: their double robustness, and their error as the horizon grows"),
    "dope": _Entry("20 min", "DOPE's locomotion policies ranked from logs, against rollouts (needs --policies)"),
    "tuning": _Entry("8 min", "A sweep's checkpoints chosen from held-out logs, against rollouts (needs --policies)"),
    "model-bias": _Entry("2 min", "A model's uncertainty out of distribution, and MOPO with and without its penalty"),
    "two-modes": _Entry("1 min", "Flow policies keep both ways round an obstacle, where a Gaussian clone hits it"),
    "pointmaze": _Entry("5 min", "fql against bc on a regenerated OGBench log (needs the ogbench extra)"),
    "minatar": _Entry("8 min", "cql and bcq against bc on the frames of a DQN's replay (needs the minatar extra)"),
    "target-returns": _Entry("2 min", "Decision Transformer's return against the one that it is asked for"),
    "fine-tuning": _Entry("4 min", "Online fine-tuning against learning from scratch, and Cal-QL's values"),
    "linear": _Entry("10 s", "Bellman residual against fixed point, and an iteration that diverges"),
    "corridor": _Entry("10 s", "A support constraint reaches the goal where a tight KL does not"),
    "conservatism": _Entry("10 s", "Overestimation, CQL's two lower bounds and an ensemble's spread on a tabular MDP"),
}


SWEEPS = ("published", "d4rl", "ogbench", "regrown")
OF_COMMANDS = ("false-gains", "improve")


def find(name: str) -> ModuleType:
    """Finds an experiment by name, except for the `SWEEPS`, which have commands of their own."""
    if name not in EXPERIMENTS:
        raise InputError(f"There is no experiment {name!r}. {suggestion(name, EXPERIMENTS)}")
    return importlib.import_module(f"{__name__}.studies.{name.replace('-', '_')}")
