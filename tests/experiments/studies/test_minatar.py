"""Q-learning on frames improves on a poor log, and cloning does not."""

import pytest


@pytest.mark.slow
def test_cql_and_bcq_beat_the_log_and_its_clone(reproduce):
    pytest.importorskip("minatar")
    [rows] = reproduce("minatar", "--games", "breakout", "--rows", 40_000, "--steps", 4000, "--seeds", 7)
    returns = {row["agent"]: row["return"] for row in rows}
    assert min(returns["cql"], returns["bcq"]) > max(returns["the log"], returns["bc"])
