"""Collects uniform Pendulum data, trains agents on it, and saves their learning curves. `make demo` runs this."""

from pathlib import Path

import numpy as np
import tyro

import jaxrl_offline as jo
from jaxrl_offline.reports.curves import plot_learning_curves
from jaxrl_offline.reports.text import text_table

# Uniform actions are not worth staying close to, so every constraint is looser than its default.
SMALL = {"hidden": (64, 64), "actor_lr": 1e-3, "critic_lr": 1e-3}
DEMO = {
    "bc": {"hidden": (64, 64), "actor_lr": 1e-3},
    "cql": SMALL | {"cql_weight": 1.0, "action_samples": 4},
    "bear": SMALL | {"actor_lr": 3e-4, "vae_hidden": (64, 64), "mmd_threshold": 0.2, "warmup_steps": 1000},
    "awr": SMALL | {"optimizer": "adam", "td_lambda": 0.5, "temperature": 0.3},
    "awac": SMALL | {"actor_lr": 3e-4, "temperature": 1.0},
    "ensemble": SMALL | {"critics": 5},
}
ALPHAS = {"kl": 0.3, "reverse-kl": 0.3, "chi2": 0.3, "js": 1.0, "tv": 1.0, "mmd": 3.0, "wasserstein": 0.3}
ALPHAS |= {"relaxed-kl": 1.0, "relaxed-js": 1.0, "relaxed-wasserstein": 1.0}
ALL = DEMO | {
    "iql": SMALL | {"expectile": 0.9, "decay_steps": 0, "critic_lr": 3e-3},
    "td3bc": SMALL | {"alpha": 250.0},
    "rebrac": SMALL | {"actor_penalty": 0.001, "critic_penalty": 0.01},
    "abm": SMALL | {"value_samples": 4},
    "mopo": SMALL | {"model_members": 4},
    "combo": SMALL | {"model_members": 4, "action_samples": 2, "cql_weight": 0.5},
    "mobile": SMALL | {"model_members": 4, "successor_samples": 2},
    "fql": SMALL | {"alpha": 0.3, "flow_steps": 5},
    "ifql": SMALL | {"critic_lr": 3e-3, "flow_steps": 5},
    "optidice": SMALL | {"alpha": 0.001, "batch_size": 256, "critic_lr": 3e-3},
    "dt": {"hidden": (32, 32), "context": 4, "actor_lr": 3e-3, "dropout": None},
    **{f"brac-{name}": SMALL | {"divergence": name, "alpha": alpha} for name, alpha in ALPHAS.items()},
}


def main(agents: tuple[str, ...] = tuple(DEMO), seeds: tuple[int, ...] = (0,), out: Path = Path("runs/pendulum")):
    """Args:
    agents: Names from this file's settings, or all.
    """
    data = jo.collect("Pendulum-v1", episodes=200)
    names = ALL if agents == ("all",) else agents
    rows = [("the data", data.episode_returns.mean(), None, None)]
    options = {"env": "Pendulum-v1", "eval_every": 2000, "eval_episodes": 30, "seeds": seeds, "progress": True}
    for name in names:
        steps = 20_000 if name in ("awr", "iql") else 10_000
        runs = jo.train(name.partition("-")[0], data, out / name, ALL[name], steps=steps, **options)
        returns = np.array([run.return_mean for run in runs], float)  # a diverged seed shows as a dash
        rows.append((name, returns.mean(), returns.min(), returns.max()))
    print(text_table(["policy", "return", "worst seed", "best seed"], rows))
    plot_learning_curves({name: out / name for name in names}, out / "curves.png", baseline=rows[0][1])
    print(f"\nLearning curves: {out / 'curves.png'}")


if __name__ == "__main__":
    tyro.cli(main)
