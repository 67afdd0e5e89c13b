"""Learns from ICU-Sepsis clinician logs, and sets each policy's exact value beside what `ope policy` says of it."""

from pathlib import Path

import numpy as np
import tyro
from scipy.stats import spearmanr

import jaxrl_offline as jo
from jaxrl_offline.envs.tabular import icu_sepsis
from jaxrl_offline.reports.text import text_table

SMALL = {"hidden": (64, 64)}
SETTINGS = {
    "bc": SMALL,
    "cql": SMALL | {"cql_weight": 0.05},
    "awac": SMALL | {"temperature": 0.05},
    "brac": SMALL | {"divergence": "support"},
}


def main(seeds: tuple[int, ...] = (0, 1, 2), out: Path = Path("runs/sepsis")):
    mdp, clinicians = icu_sepsis()
    states, actions = mdp.shape
    training = mdp.simulate(clinicians, 10_000, seed=0)
    judging = mdp.simulate(clinicians, 10_000, seed=1)
    for agent, config in SETTINGS.items():
        jo.train(agent, training, out / agent, config, steps=5000, seeds=seeds, progress=True)

    policies, judging = jo.training.candidates([out / agent for agent in SETTINGS], judging)
    ranking = jo.estimators.rank_policies(policies, judging, jo.estimators.fqe.Config(discount=1.0, steps=2000))
    rows = []
    for ranked in ranking.policies:
        exact = mdp.value(np.eye(actions)[policies[ranked.name](np.arange(states))], 1.0)
        rows.append((ranked.name, exact, *ranked.estimate, ranked.diagnostics.effective_sample_size))
    correlation = spearmanr([row[1] for row in rows], [row[2] for row in rows]).statistic
    rows.append(("clinicians", mdp.value(clinicians, 1.0), *ranking.behavior, None))
    rows.append(("optimum", mdp.value(mdp.optimal_policy(1.0), 1.0), None, None, None, None))
    print(text_table(["policy", "exact value", "estimate", "95% low", "high", "ESS"], rows))
    print(f"\nSpearman correlation of estimate and exact value: {correlation:.2f}")


if __name__ == "__main__":
    tyro.cli(main)
