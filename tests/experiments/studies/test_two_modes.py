"""Flow policies keep both modes of a log."""

import pytest


@pytest.mark.slow
def test_flows_keep_both_ways_round_an_obstacle(reproduce):
    [[_, mean, sampled, *flows, _]] = reproduce("two-modes", "--seeds", 0)
    assert mean["success"] < 0.2
    for flow in flows:
        assert flow["success"] > max(0.7, sampled["success"])
        assert 0.2 < flow["least going left"] < 0.8
