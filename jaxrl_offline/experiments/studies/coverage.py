"""Whether nominal 95% intervals hold the exact value, and whether the warning fires where they do not."""

import dataclasses
from typing import Any

import numpy as np
from scipy.special import softmax

from jaxrl_offline.data.folds import assign_folds
from jaxrl_offline.envs.tabular import random_mdp
from jaxrl_offline.estimators import bandit, diagnostics, intervals, sequential
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.regression import cross_fitting
from jaxrl_offline.experiments.report import Report, column
from jaxrl_offline.experiments.studies.episodes import tabular_log
from jaxrl_offline.settings import static

_CONTEXTS = 20
_ACTIONS = 5
_DISCOUNT = 0.95


@dataclasses.dataclass(frozen=True)
class Settings:
    """Coverage of 95% intervals as the logging policy turns away from the target."""

    logs: int = static(1000, at_least=1)
    """Bandit logs of 1,000 rows at each level of overlap."""
    mdp_logs: int = static(300, at_least=1)
    """Logs of 500 episodes at each level."""
    aversions: tuple[float, ...] = static((0.0, 1.0, 3.0, 6.0), at_least=0, at_most=20)
    """How strongly the logging policy avoids what the target prefers. 0 is uniform."""
    seed: int = static(0, at_least=0)


def _row(aversion: float, truth: float, found: list[tuple[dict[str, Estimate], diagnostics.Diagnostics]]) -> dict:
    held = {name: np.array([x[name].low <= truth <= x[name].high for x, _ in found]) for name in found[0][0]}
    warned = np.array([bool(checked.warnings) for _, checked in found])
    return (
        {"aversion": aversion, "median ESS": float(np.median([x.effective_sample_size or 0 for _, x in found]))}
        | {name: hits.mean() for name, hits in held.items()}
        | {"warned": warned.mean(), "missed unwarned": np.mean(~next(iter(held.values())) & ~warned)}
    )


def _bandit_row(aversion: float, settings: Settings, rows: int = 1000) -> dict:
    world = np.random.default_rng(0)
    rng = np.random.default_rng([settings.seed, 1])
    features = world.normal(size=(_CONTEXTS, 3))
    score = features @ world.normal(size=(3, _ACTIONS)) / 2
    chance = 1 / (1 + np.exp(-score))
    target = softmax(score, axis=1)
    behavior = softmax(-aversion * score, axis=1)
    found = []
    for repeat in range(settings.logs):
        context = rng.integers(_CONTEXTS, size=rows)
        action = (behavior[context].cumsum(axis=1) > rng.random((rows, 1))).argmax(axis=1)
        reward = 1.0 * (rng.random(rows) < chance[context, action])
        log = bandit.Log(action, reward, behavior[context, action], target[context])
        model = cross_fitting.regression(
            features[context], reward, assign_folds(rows, repeat), action, _ACTIONS, "linear"
        )
        fitted = np.column_stack([model.predict(np.full(rows, each)) for each in range(_ACTIONS)])
        statistics = {
            name: getattr(bandit, name).statistic(log._replace(reward_hat=fitted)) for name in ("dr", "ips", "snips")
        }
        estimates = dict(zip(statistics, intervals.bootstrap_many(list(statistics.values()), seed=repeat), strict=True))
        found.append((estimates | {"dr, t": intervals.t_interval(statistics["dr"])}, diagnostics.of_bandit(log)))
    return _row(aversion, float(np.mean(np.sum(target * chance, axis=1))), found)


def _mdp_row(aversion: float, settings: Settings, episodes: int = 500) -> dict:
    mdp = random_mdp(states=8, actions=3, ending=0.2)
    score = 2 * mdp.mean_reward
    target = softmax(score, axis=1)
    behavior = softmax(-aversion * score, axis=1)
    found = []
    for repeat in range(settings.mdp_logs):
        data = mdp.simulate(behavior, episodes, seed=settings.seed * settings.mdp_logs + repeat)
        log = tabular_log(data, target, _DISCOUNT, repeat)
        statistics = {name: getattr(sequential, name).statistic(log, _DISCOUNT) for name in ("wdr", "pdis")}
        estimates = intervals.bootstrap_many(list(statistics.values()), seed=repeat)
        found.append((dict(zip(statistics, estimates, strict=True)), diagnostics.of_episodes(log)))
    return _row(aversion, mdp.value(target, _DISCOUNT), found)


def run(settings: Settings) -> Report:
    tables = {
        "Bandit": [_bandit_row(aversion, settings) for aversion in settings.aversions],
        "Tabular MDP": [_mdp_row(aversion, settings) for aversion in settings.aversions],
    }

    def draw(panels: Any) -> None:
        for axes, (title, rows) in zip(panels, tables.items(), strict=True):
            for name in list(rows[0])[2:-2]:
                axes.plot(settings.aversions, column(rows, name), marker="o", label=name)
            axes.plot(settings.aversions, column(rows, "warned"), "k:", label="warning fires")
            axes.axhline(0.95, color="0.7", zorder=0)
            axes.set(title=title, xlabel="aversion of the logging policy", ylabel="share of logs")
            axes.legend()

    notes = [
        "Each cell is the share of logs whose interval holds the exact value: bootstrap unless marked t.",
        "The last column is the share in which the first estimator's interval missed and no warning was given.",
    ]
    return Report(tables, notes, draw, panels=2)
