"""Decision Transformer's return follows its target."""

import pytest


@pytest.mark.slow
def test_decision_transformers_return_follows_its_target(reproduce):
    [[low, middle, high]] = reproduce("target-returns", "--seeds", 0, "--steps", 2000, "--targets", -1600, -1100)
    assert low["return"] + 100 < middle["return"] < high["return"] - 100
