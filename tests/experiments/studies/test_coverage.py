"""The coverage study shows where intervals hold and where they warn."""

import pytest


@pytest.mark.slow
def test_intervals_cover_with_fair_overlap_and_warn_without(reproduce):
    (fair, poor), (fair_mdp, poor_mdp) = reproduce("coverage", "--logs", 100, "--mdp-logs", 40, "--aversions", 0, 6)
    assert fair["dr"] >= 0.88 and fair_mdp["wdr"] >= 0.85 and fair["warned"] < 0.05  # 95% less 3 standard errors
    assert poor["ips"] < 0.8 and poor_mdp["pdis"] < 0.8 and min(poor["warned"], poor_mdp["warned"]) > 0.95
