"""Worlds of one decision a row, judged by `ope bandit`.

Each function draws a population. Its `effect` is 0 in the world, and in the twin is such that the oracle finds it in
most logs but not in all.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special, stats

from jaxrl_offline.experiments.studies.false_gains.world import Answer, Trial, World, any_is_positive, holds, winner

_ROWS_FOR_TRUTH = 2_000_000


@dataclasses.dataclass(frozen=True)
class _Population:
    columns: dict[str, Any]
    chance: Any
    """The logging policy's probability of action 1."""
    base: Any
    """The mean reward of action 0."""
    lift: Any
    """What action 1 adds to the mean reward."""
    rules: Sequence[np.ndarray]
    """The candidates' actions."""
    reward: np.ndarray | None = None
    """The rewards, given with `action` by a world that draws its own. Otherwise they are independent, and 0 or 1."""
    action: np.ndarray | None = None
    unit: np.ndarray | None = None


def _trial(rng: Generator, rows: int, effect: float) -> _Population:
    x = rng.normal(size=(3, rows))
    base = 0.2 + 0.3 * special.expit(2 * x[0])
    return _Population({f"x{i}": column for i, column in enumerate(x)}, 0.5, base, effect * np.sign(x[1]), [x[1] > 0])


def _middle_aged(rng: Generator, rows: int, effect: float) -> _Population:
    age = rng.uniform(18, 80, rows)
    middle = (age > 35) & (age < 58)
    return _Population({"age": age}, 0.2 + 0.6 * middle, 0.2 + 0.27 * middle, effect, [np.ones(rows, bool)])


def _stores(rng: Generator, rows: int, effect: float) -> _Population:
    store = rng.integers(200, size=rows)
    keen = store % 2 == 0
    return _Population({"store": store}, 0.25 + 0.5 * keen, 0.2 + 0.2 * keen, effect, [np.ones(rows, bool)])


def _users(rng: Generator, rows: int, effect: float) -> _Population:
    user = np.arange(rows) // 20
    action = (rng.random(rows // 20) < 0.5)[user]
    reward = rng.random(rows) < 0.8 * rng.beta(1.5, 2.5, rows // 20)[user] + effect * action
    return _Population({"user_id": user}, 0.5, 0.3, effect, [np.ones(rows, bool)], reward, action, user)


def _forty_rules(rng: Generator, rows: int, effect: float) -> _Population:
    rules = rng.random((40, rows), np.float32) < 0.5
    return _Population({}, 0.5, 0.3, effect * np.where(rules[7], 1, -1), list(rules))


def _heavy_tails(rng: Generator, rows: int, effect: float) -> _Population:
    action = rng.random(rows) < 0.5
    x = rng.normal(size=rows)
    base = np.exp(0.3 * x)
    spend = (rng.random(rows) < 0.2) * rng.lognormal(-(1.3**2) / 2, 1.3, rows) / 0.2
    reward = spend * base * (1 + effect * action)
    return _Population({"x": x}, 0.5, base, effect * base, [np.ones(rows, bool)], reward, action)


def _drift(rng: Generator, rows: int, effect: float) -> _Population:
    day = np.sort(rng.integers(365, size=rows))
    season = np.sin(2 * np.pi * day / 120)
    chance = 0.2 + 0.45 * day / 365 + 0.15 * (season > 0)
    return _Population({"day": day}, chance, 0.2 + 0.2 * day / 365 + 0.08 * season, effect, [np.ones(rows, bool)])


def _rare_action(rng: Generator, rows: int, effect: float) -> _Population:
    x = rng.normal(size=rows)
    return _Population({"x": x}, 0.02 + 0.04 * (x > 0), 0.2 + 0.2 * (x > 0), effect, [np.ones(rows, bool)])


def _interaction(rng: Generator, rows: int, effect: float) -> _Population:
    x = rng.normal(size=(6, rows))
    agree = x[0] * x[1] > 0
    columns = {f"x{i}": column for i, column in enumerate(x)}
    return _Population(columns, 0.25 + 0.5 * agree, 0.2 + 0.2 * agree, effect, [np.ones(rows, bool)])


_Draw = Callable[[Generator, int, float], _Population]


@functools.cache
def _truth(draw: _Draw, effect: float) -> tuple[float, list[float]]:
    """Returns the logging policy's value and each rule's gain, from a population hundreds of times as large."""
    people = draw(np.random.default_rng(0), _ROWS_FOR_TRUTH, effect)
    logged = float(np.mean(people.base + people.chance * people.lift))
    return logged, [float(np.mean((rule - people.chance) * people.lift)) for rule in people.rules]


def _held(answer: Answer, logged: float, gain: float) -> dict[str, bool]:
    printed = {name: x for name, x in answer["estimates"].items() if x["low"] is not None}
    held = {name: holds(interval, logged + gain) for name, interval in printed.items()}
    if answer["lower_bound"] is not None:
        held["lower bound"] = answer["lower_bound"] <= logged + gain
    return held | {"logging": holds(answer["behavior"], logged)}


def _world(summary: str, draw: _Draw, rows: int, effect: float, *flags: str) -> World:
    def write(folder: Path, rng: Generator, real: bool) -> Trial:
        people = draw(rng, rows, effect * real)
        action = rng.random(rows) < people.chance if people.action is None else people.action
        mean = people.base + people.lift * action
        reward = 1.0 * (rng.random(rows) < mean if people.reward is None else people.reward)
        propensity = np.where(action, people.chance, 1 - people.chance)
        rules = {f"rule_{i}": rule.astype(int) for i, rule in enumerate(people.rules)}
        table = people.columns | rules | {"action": action.astype(int), "reward": reward}
        known = {} if "--fit-propensity" in flags else {"propensity": propensity}
        pd.DataFrame(table | known).to_parquet(folder / "log.parquet")

        corrections = (reward - mean) / propensity
        terms = [people.base + people.lift * rule + (rule == action) * corrections - reward for rule in people.rules]
        logged, gains = _truth(draw, effect * real)
        gain_of = dict(zip(rules, gains, strict=True))
        return Trial(
            commands=[["ope", "bandit", folder / "log.parquet", "--candidates", "rule_*", *flags]],
            oracle_says_better=lambda answer: any_is_positive(terms, people.unit),
            true_gain=lambda answer: gain_of[winner(answer)],
            held=lambda answer: _held(answer, logged, gain_of[winner(answer)]),
        )

    return World(summary, write)


def _prices(folder: Path, rng: Generator, real: bool) -> Trial:
    """The rich are charged more and spend more. In the twin, revenue peaks one unit above the usual price."""
    rows = 10_000
    curvature = 0.07 * real
    income = rng.normal(size=rows)
    usual = 10 + income
    price = usual + rng.normal(size=rows)
    noise = rng.normal(size=rows)
    revenue = 5 + income - curvature * (price - usual - 1) ** 2 + noise
    table = {"income": income, "action": price, "reward": revenue, "target_action": usual + 1}
    pd.DataFrame(table).to_parquet(folder / "log.parquet")

    bandwidth = rows**-0.25
    weight = stats.norm.pdf(price, usual + 1, bandwidth) / stats.norm.pdf(price, usual)
    gain = 2 * curvature
    return Trial(
        commands=[["ope", "bandit", folder / "log.parquet", "--fit-propensity", "--context", "income"]],
        oracle_says_better=lambda answer: any_is_positive([5 + income + weight * noise - revenue]),
        true_gain=lambda answer: gain,
        held=lambda answer: _held(answer, 5 - gain, gain),
    )


_FIT = "--fit-propensity", "--context"

WORLDS = {
    "trial": _world("a clean 50/50 trial of 4,000 rows", _trial, 4000, 0.045, "--context", "x*"),
    "middle-aged": _world("they are called more and buy more", _middle_aged, 20_000, 0.023, *_FIT, "age"),
    "stores": _world("of 200 numbered stores, some call more and sell more", _stores, 20_000, 0.022, *_FIT, "store"),
    "users": _world("200 users of 20 rows, randomised by user, and no --cluster given", _users, 4000, 0.08),
    "forty-rules": _world("the best of 40 rules, of which the twin has one that works", _forty_rules, 4000, 0.06),
    "heavy-tails": _world("one in five spends, log-normally", _heavy_tails, 10_000, 0.4, "--context", "x"),
    "drift": _world("calls and sales both rise, with the same seasons", _drift, 20_000, 0.022, *_FIT, "day"),
    "rare-action": _world("the candidate's action is logged 4% of the time", _rare_action, 10_000, 0.07, *_FIT, "x"),
    "interaction": _world("the sign of a product of two columns confounds", _interaction, 20_000, 0.023, *_FIT, "x*"),
    "prices": World("continuous prices that follow income, with estimated densities", _prices),
}
