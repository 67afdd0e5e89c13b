"""Diagnostics match their closed forms, and warn of untrustworthy logs."""

import numpy as np
import pytest

from jaxrl_offline.estimators import bandit, diagnostics


def uniform_log(rows, target, propensity=0.5):
    rng = np.random.default_rng(0)
    return bandit.Log(np.arange(rows) % 2, rng.normal(size=rows), np.full(rows, propensity), np.tile(target, (rows, 1)))


def test_diagnostics_have_their_closed_forms():
    found = diagnostics.of_bandit(uniform_log(1000, [0.75, 0.25]))
    assert (found.effective_sample_size, found.largest_weight_share) == pytest.approx((800, 0.0015))
    assert (found.unsupported_mass, found.warnings) == (0, ())
    assert diagnostics.of_bandit(uniform_log(1000, [0.3, 0.3, 0.4])).unsupported_mass == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("log", "warning"),
    [
        (uniform_log(40, [1.0, 0.0]), "effective sample size is only 20.0"),
        (uniform_log(1000, [0.0, 0.0, 1.0]), "agrees with none"),
        (uniform_log(1000, [0.3, 0.3, 0.4]), "40% of the target's probability"),
        (uniform_log(1000, [0.5, 0.5], propensity=0.25), "propensities look wrong"),
        (uniform_log(1000, [0.5, 0.5])._replace(reward=np.arange(1000) < 7), "only 7 rows with any weight"),
    ],
)
def test_untrustworthy_logs_draw_a_warning(log, warning):
    assert warning in " ".join(diagnostics.of_bandit(log).warnings)
