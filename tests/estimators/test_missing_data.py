"""The estimators of a mean undo selective missingness."""

import numpy as np
import pytest

import jaxrl_offline as jo
from jaxrl_offline.estimators import missing_data

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def test_the_class_height_example():
    height, present = np.repeat([165.0, 190.0], [15, 5]), np.arange(20) < 17
    log = missing_data.Log(np.where(present, height, np.nan), present, np.where(height > 180, 0.4, 1), np.full(20, 150))
    found = [getattr(missing_data, name)(log) for name in ("naive", "dm", "ips", "snips", "dr")]
    np.testing.assert_allclose(found, [167.94, 150, 171.25, 171.25, 171.25], atol=0.005)


def test_fitted_models_undo_selective_missingness():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    outcome, observed = 2 * x + rng.normal(size=4000), rng.random(4000) < 1 / (1 + np.exp(-x))
    log = missing_data.fit(missing_data.Log(np.where(observed, outcome, np.nan), observed), x)
    assert missing_data.naive(log) > outcome.mean() + 0.7
    assert np.abs(log.propensity - 1 / (1 + np.exp(-x))).mean() < 0.02
    assert missing_data.dr(log) == pytest.approx(outcome.mean(), abs=0.07)
    with pytest.raises(jo.InputError, match="propensity, row 0"):
        missing_data.fit(log._replace(propensity=np.full(4000, 1.5)), x)
