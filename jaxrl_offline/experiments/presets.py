"""Published settings and scores for D4RL's locomotion table."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxrl_offline.errors import InputError, suggestion

__all__ = ["DATASETS", "Preset", "Published", "preset", "published"]

_BODIES = ("halfcheetah", "hopper", "walker2d")
_QUALITIES = ("medium", "medium-replay", "medium-expert")
DATASETS = tuple(f"{body}-{quality}-v2" for body in _BODIES for quality in _QUALITIES)
_DEEP = (256, 256, 256)


@dataclasses.dataclass(frozen=True)
class Preset:
    source: str
    config: dict[str, Any]
    steps: int = 1_000_000
    env: str = ""


class Published(NamedTuple):
    score: float
    std: float
    version: str
    source: str


def _cql(body: str, quality: str) -> Preset:
    return Preset("CORL's configs", {"hidden": _DEEP, "actor_lr": 3e-5, "cql_weight": 10.0})


def _bear(body: str, quality: str) -> Preset:
    kernel = "gaussian" if body == "halfcheetah" else "laplacian"
    return Preset("D4RL-Evaluations, for v0 data", {"kernel": kernel, "act_samples": 100}, steps=500_000)


def _awr(body: str, quality: str) -> Preset:
    rates = {"halfcheetah": 5e-5, "hopper": 1e-4, "walker2d": 2.5e-5}
    return Preset("the authors' Gym configs, which set no length", {"actor_lr": rates[body]})


def _brac(body: str, quality: str) -> Preset:
    return Preset("D4RL-Evaluations' BRAC-v, for v0 data", {"hidden": (300, 300), "actor_lr": 3e-5, "alpha": 1.0})


def _edac(body: str, quality: str) -> Preset:
    weight = 5.0 if quality == "medium-expert" and body != "hopper" else 1.0
    config = {"edac": True, "critics": 50 if body == "hopper" else 10, "edac_weight": weight}
    return Preset("EDAC in CORL's configs", config, steps=3_000_000)


def _rebrac(body: str, quality: str) -> Preset:
    # Those of the released scores, which differ from the authors' configs in three of the critic's penalties.
    penalties = {
        "halfcheetah": ((0.001, 0.01), (0.01, 0.001), (0.01, 0.1)),
        "hopper": ((0.01, 0.001), (0.05, 0.5), (0.1, 0.1)),
        "walker2d": ((0.05, 0.1), (0.05, 0.001), (0.01, 0.01)),
    }
    actor, critic = penalties[body][_QUALITIES.index(quality)]
    return Preset("the authors' released runs", {"batch_size": 1024, "actor_penalty": actor, "critic_penalty": critic})


PRESETS: dict[str, Callable[[str, str], Preset]] = {
    "bc": lambda *_: Preset("CORL's configs", {}),
    "td3bc": lambda *_: Preset("the authors' code", {}),
    "iql": lambda *_: Preset("the authors' code", {}),
    "awr": _awr,
    "awac": lambda *_: Preset("CORL's configs", {"hidden": _DEEP, "temperature": 1 / 3}),
    "cql": _cql,
    "bear": _bear,
    "brac": _brac,
    "ensemble": _edac,
    "rebrac": _rebrac,
}


def preset(agent: str, dataset: str) -> Preset:
    """The published settings of an agent for one of `DATASETS`, as changes to its defaults."""
    if agent not in PRESETS:
        raise InputError(f"There are no published settings for {agent!r}. {suggestion(agent, PRESETS)}")
    body, _, quality = dataset_name(dataset).removesuffix("-v2").partition("-")
    return dataclasses.replace(PRESETS[agent](body, quality), env=f"d4rl:{body}")


def dataset_name(typed: str) -> str:
    """The entry of `DATASETS`, with or without d4rl: before it and -v2 after it."""
    name = typed.lower().replace("_", "-").removeprefix("d4rl:").removesuffix("-v2") + "-v2"
    if name not in DATASETS:
        raise InputError(f"{typed!r} is not in D4RL's v2 locomotion table. {suggestion(typed, DATASETS)}")
    return name


_CORL = "v2", "CORL, 4 seeds (corl-team/CORL@eeeeef26)"
_SOURCES = {
    "rebrac": ("v2", "the authors, 10 seeds (tinkoff-ai/ReBRAC@694385b7)"),
    "bear": ("v0", "the authors' code run by d3rlpy, 3 seeds (takuseno/d3rlpy-benchmarks@1771c9b2)"),
}
# Final scores, then their deviations over seeds, in the order of DATASETS.
_SCORES = {
    "bc": (
        (42.4, 35.66, 55.95, 53.51, 29.81, 52.3, 63.23, 21.8, 98.96),
        (0.19, 2.33, 7.35, 1.76, 2.07, 4.01, 16.24, 10.15, 15.98),
    ),
    "td3bc": (
        (48.1, 44.84, 90.78, 60.37, 64.42, 101.17, 82.71, 85.62, 110.03),
        (0.18, 0.59, 6.04, 3.49, 21.52, 9.07, 4.78, 4.01, 0.36),
    ),
    "awac": (
        (50.02, 45.13, 95.0, 63.02, 98.88, 101.9, 68.52, 80.62, 111.44),
        (0.27, 0.88, 0.61, 4.56, 2.07, 6.22, 27.19, 3.58, 1.62),
    ),
    "cql": (
        (47.04, 45.04, 95.63, 59.08, 95.11, 99.26, 80.75, 73.09, 109.56),
        (0.22, 0.27, 0.42, 3.77, 5.27, 10.91, 3.28, 13.22, 0.39),
    ),
    "iql": (
        (48.31, 44.46, 94.74, 67.53, 97.43, 107.42, 80.91, 82.15, 111.72),
        (0.22, 0.22, 0.52, 3.78, 6.39, 7.8, 3.17, 3.03, 0.86),
    ),
    "ensemble": (
        (67.7, 62.06, 104.76, 101.7, 99.66, 105.19, 93.36, 87.1, 114.75),
        (1.04, 1.1, 0.64, 0.28, 0.81, 10.08, 1.38, 2.78, 0.74),
    ),
    "rebrac": (
        (65.6, 51.0, 101.2, 102.0, 98.2, 107.1, 82.6, 75.1, 111.6),
        (1.1, 0.9, 5.2, 1.1, 5.4, 6.5, 3.7, 14.2, 0.4),
    ),
    "bear": ((37.1, 36.2, 44.2, 30.8, 31.1, 67.3, 56.0, 13.7, 43.8), (0.0, 3.4, 11.6, 0.3, 6.6, 31.9, 8.5, 2.2, 6.0)),
}


def published(agent: str, dataset: str) -> Published | None:
    """A first-hand score for the preset's method, where one is known."""
    if agent not in _SCORES:
        return None
    score, std = (column[DATASETS.index(dataset_name(dataset))] for column in _SCORES[agent])
    return Published(score, std, *_SOURCES.get(agent, _CORL))
