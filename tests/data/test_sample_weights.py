"""A log that keeps every sale and a tenth of the other rows, with the weights that say so."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrl_offline as jo
from jaxrl_offline.estimators import bandit
from jaxrl_offline.ope import analyze_bandit
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.problem import Problem


def sample(seed=0, lift=0.0, rows=40_000):
    """Calling everyone earns 0.05 + lift, and the log earns 0.05 + lift / 2."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    action = rng.integers(2, size=rows)
    reward = 1 * (rng.random(rows) < 0.05 + lift * action)
    log = pd.DataFrame({"obs_0": x, "action": action, "reward": reward, "propensity": 0.5, "rule": 1, "half": x > 0})
    return log.assign(w=np.where(reward, 1, 10))[(reward == 1) | (rng.random(rows) < 0.1)]


@pytest.mark.slow
def test_the_intervals_cover_the_whole_logs_values():
    hits = []
    for seed in range(60):
        log = sample(seed, 0.02, 20_000)
        logged = bandit.Log(log.action, log.reward, log.propensity, None)
        found = analyze_bandit(logged, candidates={"all": log.rule}, weight=log.w, resamples=100)
        truths = (found.verdict.gain, 0.01), (found.behavior, 0.06), (found.estimates["snips"], 0.07)
        hits.append([x.low < truth < x.high for x, truth in truths] + [found.verdict.outcome != "untrusted"])
    assert np.mean(hits, axis=0).min() >= 0.88


@pytest.mark.parametrize("lift, verdict", [(0, "undecided"), (0.05, "better")])
@pytest.mark.slow_except("0.05-better")
def test_the_commands_judge_the_whole_log(cli, tmp_path, lift, verdict):
    sample(lift=lift, rows=80_000).to_csv(tmp_path / "log.csv", index=False)
    judged = tmp_path / "log.csv", "--candidates", "rule", "--weight", "w"
    for command in (
        ["bandit", *judged, "--context", "obs_0", "--by", "half"],
        ["bandit", *judged, "--context", "obs_0", "--by", "half", "--fit-propensity"],
        ["policy", "--data", *judged, "--steps", 100, "--hidden", 4],
    ):
        found = cli.json("ope", *command)
        gain = found["verdict_details"]["gain"]
        assert found["verdict"] == verdict and gain["low"] < lift / 2 < gain["high"]


def test_training_draws_rows_by_their_weights_also_from_a_stored_copy(tmp_path):
    jo.save_dataset(jo.load_dataset(sample(), weight="w"), tmp_path / "log.hdf5")
    replay = Problem.create(jo.load_dataset(tmp_path / "log.hdf5"), Options(holdout=0.2)).replay
    assert replay.sample(jax.random.key(0), 50_000).reward.mean() == pytest.approx(0.05, abs=0.005)


def test_what_is_no_weight_is_refused():
    log = sample(rows=2000)
    faults = {
        "chances of being kept": log.assign(w=1 / log.w),
        "is not a weight": log.assign(w=log.w - 1),
        "differs from its episode's first row": log.assign(episode=np.arange(len(log)) // 5, terminal=0),
    }
    for cause, table in faults.items():
        with pytest.raises(jo.InputError, match=cause):
            jo.load_dataset(table, weight="w")
    with pytest.raises(jo.InputError, match="its weights are"):
        jo.data.join(jo.load_dataset(log, weight="w"), jo.load_dataset(log))
