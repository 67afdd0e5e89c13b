"""A log speeds up online learning."""

import pytest


@pytest.mark.slow
def test_the_log_speeds_up_learning_and_calibration_keeps_values_up(reproduce):
    [[cql, calibrated]] = reproduce(
        "fine-tuning", "--seeds", 0, "--methods", "cql", "cal-ql", "--online-steps", 1, "--steps", 2000
    )
    assert cql["value gap"] < -3 and calibrated["value gap"] > -0.5
    [[fql, scratch]] = reproduce("fine-tuning", "--seeds", 0, "--methods", "fql", "scratch")
    assert fql["online"] > max(fql["offline"], scratch["online"]) + 10
