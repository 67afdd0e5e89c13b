"""The tuning study chooses a checkpoint from held-out episodes."""

import numpy as np
import pytest

import jaxrl_offline as jo
from jaxrl_offline.experiments.benchmarks import snapshots
from jaxrl_offline.experiments.studies import tuning
from jaxrl_offline.ope import judge_policies


@pytest.mark.slow
def test_checkpoints_are_chosen_from_held_out_episodes(reproduce, shared, monkeypatch):
    """Which episodes judge, and whose value is reported. The choice need not be good, as the docs' own is not."""
    seen = {}

    def judge(runs, **options):
        ranking = judge_policies(runs, **options)
        path, _, step = ranking.verdict.candidate.rpartition("@")
        seen["value"] = snapshots.true_value(jo.load_policy(path, step=int(step)), "d4rl:hopper", 1, 1)
        seen["episodes"] = ranking.episodes, len(jo.load_dataset(runs.parent / "log.hdf5").episode_ends)
        return ranking

    monkeypatch.setattr(tuning, "judge_policies", judge)
    flags = "--body", "hopper", "--rows", 5000, "--alphas", 0.1, "--checkpoints", 3, "--keep-every", 100
    rows, choices = reproduce("tuning", "--policies", shared / "data/policies", *flags, "--rollouts", 1, "--steps", 25)
    judging, logged = seen["episodes"]
    assert judging == pytest.approx(logged / 2, abs=0.5)
    truth = {row["step"]: row["rollouts"] for row in rows}
    low, middle, high = sorted(truth.values())
    assert sorted(truth) == [100, 200, 300] and low < middle < high
    expected = np.array([high, seen["value"], truth[300], (low + middle + high) / 3])
    assert [row["rollouts"] for row in choices] == pytest.approx(expected)
    assert [row["regret"] for row in choices] == pytest.approx((high - expected) / (high - low))
