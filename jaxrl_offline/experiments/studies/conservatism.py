"""What fitted Q-learning, CQL and an ensemble make of a small, lopsided log of a tabular MDP."""

import dataclasses
from typing import Any

import numpy as np
from scipy.special import softmax
from scipy.stats import spearmanr

from jaxrl_offline.envs.tabular import TabularMDP, random_mdp
from jaxrl_offline.experiments.report import Report, Rows, column
from jaxrl_offline.settings import real, static

_STATES = 12
_ACTIONS = 4
_DISCOUNT = 0.9
_MEMBERS = 30
_REWARD_NOISE = 0.5


@dataclasses.dataclass(frozen=True)
class Settings:
    """Overestimation, CQL's two lower bounds, and ensemble standard deviation."""

    logs: int = static(50, at_least=1)
    """Number of logs, each of 600 transitions."""
    cql_weight: float = real(0.5, at_least=0)
    """Weight of the penalty. The bounds need it large enough to outweigh the noise."""
    seed: int = static(0, at_least=0)


def _fitted_mdp(mdp: TabularMDP, log: tuple[np.ndarray, ...], weight: np.ndarray) -> TabularMDP:
    """Returns the MDP of the log's own frequencies, whose exact solution is the limit of tabular fitted Q iteration."""
    state, action, reward, following = log
    counts = np.zeros(mdp.transition.shape)
    paid = np.zeros(mdp.shape)
    np.add.at(counts, (state, action, following), weight)
    np.add.at(paid, (state, action), weight * reward)
    total = counts.sum(axis=-1, keepdims=True)
    return dataclasses.replace(mdp, transition=counts / total, reward=paid[..., None] / total)


def _one_log(mdp: TabularMDP, behavior: np.ndarray, alpha: float, rng: np.random.Generator) -> dict[str, Any]:
    # Every pair is logged once, so that all the estimates exist; the rest follows the lopsided policy.
    pairs = np.append(
        np.arange(behavior.size), rng.choice(behavior.size, 600 - behavior.size, p=behavior.ravel() / len(behavior))
    )
    state, action = np.divmod(pairs, _ACTIONS)
    following = (mdp.transition[state, action].cumsum(axis=1) > rng.random((len(pairs), 1))).argmax(axis=1)
    log = state, action, mdp.mean_reward[state, action] + _REWARD_NOISE * rng.normal(size=len(pairs)), following
    visits = np.bincount(pairs).reshape(mdp.shape)
    fitted = _fitted_mdp(mdp, log, np.ones(len(pairs)))
    frequency = visits / visits.sum(axis=1, keepdims=True)
    greedy = fitted.optimal_policy(_DISCOUNT)
    policy = softmax(fitted.q_values(greedy, _DISCOUNT), axis=1)

    # With a table, minimising the Bellman error plus alpha C lowers each reward by these (Kumar et al. 2020, 3.1).
    lowering = {"c0": policy / frequency, "c1": policy / frequency - 1}
    q = {"fitted Q": (fitted.q_values(greedy, _DISCOUNT), greedy)} | {
        name: (
            dataclasses.replace(fitted, reward=fitted.reward - alpha * x[..., None]).q_values(policy, _DISCOUNT),
            policy,
        )
        for name, x in lowering.items()
    }
    errors = {name: ((table - mdp.q_values(own, _DISCOUNT))[:-1], own[:-1]) for name, (table, own) in q.items()}

    def member() -> np.ndarray:
        # A Bayesian bootstrap with noise on the rewards, as in randomised value functions (Osband et al. 2016).
        noisy = state, action, log[2] + _REWARD_NOISE * rng.normal(size=len(pairs)), following
        return _fitted_mdp(mdp, noisy, rng.exponential(size=len(pairs))).q_values(policy, _DISCOUNT)

    return {
        "errors": errors,
        "visits": visits[:-1],
        "deviation": np.std([member() for _ in range(_MEMBERS)], axis=0)[:-1],
    }


def run(settings: Settings) -> Report:
    mdp = random_mdp(_STATES, _ACTIONS, ending=0.0)
    rng = np.random.default_rng(settings.seed)
    behavior = np.tile([0.75, 0.17, 0.06, 0.02], (_STATES + 1, 1))
    logs = [_one_log(mdp, behavior, settings.cql_weight, rng) for _ in range(settings.logs)]

    bounds: Rows = []
    value_errors = {}
    for name in logs[0]["errors"]:
        error, policy = (np.array([log["errors"][name][i] for log in logs]) for i in (0, 1))
        value_errors[name] = np.sum(policy * error, axis=-1)
        bounds.append(
            {
                "method": name,
                "mean error of V": value_errors[name].mean(),
                "states with V too high": np.mean(value_errors[name] > 0),
                "pairs with Q too high": np.mean(error > 0),
            }
        )
    visits, deviation = (np.ravel([log[name] for log in logs]) for name in ("visits", "deviation"))
    spread = [
        {"visits": f"{low} to {high}", "ensemble deviation": deviation[(visits >= low) & (visits <= high)].mean()}
        for low, high in ((1, 2), (3, 7), (8, 20), (21, visits.max()))
    ]

    def draw(panels: Any) -> None:
        panels[0].boxplot([x.ravel() for x in value_errors.values()], tick_labels=column(bounds, "method"))
        panels[0].axhline(0, color="0.7", zorder=0)
        panels[0].set(ylabel="estimated minus true value of a state")
        panels[1].plot(visits, deviation, ".", alpha=0.15)
        panels[1].set(xlabel="visits to a state and action", ylabel="ensemble deviation", xscale="log")

    notes = [
        "Each estimate is compared with the exact value of its own policy: greedy for fitted Q, softmax for CQL.",
        f"Spearman correlation of standard deviation with visits: {spearmanr(visits, deviation).statistic:.2f}.",
    ]
    return Report({"Errors": bounds, "Uncertainty": spread}, notes, draw, panels=2)
