"""`ope mean` beside DoubleML, and `train tree` beside EconML's DRPolicyTree. Run the timing on an idle machine."""

import contextlib
import functools
import tempfile
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import tyro
from measure import fresh_process, peer
from scipy import special

import jaxrl_offline as jo
from jaxrl_offline.experiments.studies import kang_schafer
from jaxrl_offline.reports.text import text_table

# The effect of each action but the first.
WORLDS = {
    "steps": lambda x: [np.where((x[0] > 0) & (x[1] < 0.5), 0.6, -0.4)],
    "exclusive or": lambda x: [0.5 * np.sign(x[1] * x[2])],
    "diagonal": lambda x: [0.3 * (x[0] + x[1] + x[2])],
    "one effect for all": lambda x: [np.full_like(x[0], 0.2)],
    "harm to a few": lambda x: [np.where(x[1] > 1, -0.5, 0.3)],
    "three actions": lambda x: [0.5 * x[1], 0.6 - 0.5 * (x[2] ** 2 + x[3] ** 2)],
}


def synthetic(world, seed, rows=4000, features=10):
    """A confounded log with unit noise, fresh rows, and the mean reward of each action in those."""
    rng = np.random.default_rng(seed)
    x, fresh = rng.normal(size=(rows, features)).round(4), rng.normal(size=(20_000, features))
    effects, later = (np.column_stack([np.zeros(len(own)), *WORLDS[world](own.T)]) for own in (x, fresh))
    chance = special.softmax(0.5 * x[:, :1] * np.arange(effects.shape[1]), axis=1)
    action = (rng.random((rows, 1)) > chance.cumsum(axis=1)[:, :-1]).sum(axis=1)
    y = x[:, 0] + np.sin(2 * x[:, 3]) + effects[np.arange(rows), action] + rng.normal(size=rows)
    return {"x": x, "action": action, "y": y.round(4), "fresh": fresh}, later


def from_classes(file, seed):
    """Logs a uniform guess at the class of half of the rows, with a reward of 1 if it is right."""
    table = pd.read_csv(file)
    rng = np.random.default_rng(seed)
    x, label = table.drop(columns="label").to_numpy(float), np.unique(table.label, return_inverse=True)[1]
    logged, others = np.array_split(rng.permutation(len(x)), 2)
    action = rng.integers(label.max() + 1, size=len(logged))
    log = {"x": x[logged], "action": action, "y": 1.0 * (action == label[logged]), "fresh": x[others]}
    return log, np.eye(label.max() + 1)[label[others]]


def our_actions(agent, log):
    data = jo.Dataset.from_arrays(log["x"], log["action"], log["y"], np.ones(len(log["y"])))
    with tempfile.TemporaryDirectory() as out:
        return jo.load_policy(jo.train(agent, data, out)[0].path)(log["fresh"])


def of_peer(ask, job, models, log):
    """The peer's answer, and its seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(path := Path(scratch, "log.npz"), **log)
        seconds = ask(f"{job} {models} {path}")
        return np.load(f"{path}.npy"), seconds


def means(ask, draws):
    tables = [kang_schafer.draw(seed) for seed in range(draws)]
    found = {"ope mean": [jo.ope.analyze_mean(table, "y", context="x*").estimates["dr"] for table in tables]}
    logs = [{"x": table.drop(columns="y").to_numpy(), "y": table.y.to_numpy()} for table in tables]
    for models in ("linear", "lightgbm", "forests") if ask else ():
        found[f"DoubleML, {models}"] = [of_peer(ask, "mean", models, log)[0] for log in logs]
    errors = {name: np.transpose(x) - kang_schafer.TRUTH for name, x in found.items()}
    rows = [(name, x[0].mean(), np.sqrt(np.mean(x[0] ** 2)), np.mean(x[1] * x[2] <= 0)) for name, x in errors.items()]
    print(text_table(["estimator", "bias", "RMSE", "intervals that hold"], rows))


def regrets(ask, first_seed, seeds, uci):
    makers = {name: functools.partial(synthetic, name) for name in WORLDS}
    makers |= {
        x.name.split(".")[0]: functools.partial(from_classes, x) for x in sorted(uci.glob("*.csv.gz") if uci else ())
    }
    learners = {name: functools.partial(our_actions, name) for name in ("tree", "drlearner")}
    for models in ("forests", "lightgbm") if ask else ():
        learners[f"EconML, {models}"] = lambda log, models=models: of_peer(ask, "tree", models, log)[0]
    print("log", *learners, sep=" | ")
    for name, make in makers.items():
        regret = [
            [np.mean(rewards.max(axis=1) - rewards[np.arange(len(rewards)), own(log)]) for own in learners.values()]
            for log, rewards in map(make, range(first_seed, first_seed + seeds))
        ]
        cells = (f"{np.mean(x):.3f} ± {np.std(x, ddof=1) / np.sqrt(seeds):.3f}" for x in np.transpose(regret))
        print(name, *cells, sep=" | ", flush=True)


def speed(ask, rows):
    log, _ = synthetic("steps", 0, rows, features=20)
    with tempfile.TemporaryDirectory() as scratch:
        table = pd.DataFrame(log["x"]).add_prefix("obs_").assign(action=log["action"], reward=log["y"])
        table.to_parquet(data := Path(scratch, "log.parquet"))
        command = "-m", "jaxrl_offline", "train", "tree", "--data", data, "--out", Path(scratch, "run")
        found = [("train tree, the whole command", *fresh_process(*command)[:2])]
    for models in ("lightgbm", "linear") if ask else ():
        found.append((f"EconML, {models}, the fit alone", of_peer(ask, "tree", models, log)[1], None))
    print(text_table([f"{rows:,} rows", "seconds", "peak memory (GB)"], found))


def main(
    part: Literal["mean", "regret", "speed"],
    /,
    peer_python: Path | None = None,
    uci: Path | None = None,
    draws: int = 200,
    seeds: int = 5,
    first_seed: int = 10,
    rows: int = 1_000_000,
):
    """Args:
    part: What to measure.
    peer_python: The Python of an environment that has doubleml, econml and lightgbm.
    uci: A folder of classification sets, as NAME.csv.gz with a column named label.
    draws: Tables of Kang and Schafer's.
    seeds: Logs of each kind, for the regret.
    first_seed: The seed of the first of those.
    rows: Rows of the log that is timed.
    """
    worker = Path(__file__).with_name("causal_worker.py")
    with peer(peer_python, worker) if peer_python else contextlib.nullcontext() as ask:
        if part == "mean":
            means(ask, draws)
        elif part == "regret":
            regrets(ask, first_seed, seeds, uci)
        else:
            speed(ask, rows)


if __name__ == "__main__":
    tyro.cli(main)
