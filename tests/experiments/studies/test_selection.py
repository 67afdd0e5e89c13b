"""The selection study ranks Pendulum policies as rollouts do."""

import pytest

from jaxrl_offline.experiments.studies import selection


@pytest.mark.slow
def test_pendulum_policies_are_ranked_as_rollouts_rank_them(reproduce, monkeypatch):
    config, _ = selection._CANDIDATES["ensemble"]
    monkeypatch.setattr(selection, "_CANDIDATES", {"ensemble": (config, (10, 4000))})
    (best, worst), [agreement] = reproduce("selection", "--rollouts", 16, "--fqe-steps", 8000, "--estimator", "fqe")
    assert best["rollouts"] > worst["rollouts"] + 100 and agreement["regret, share of range"] == 0
