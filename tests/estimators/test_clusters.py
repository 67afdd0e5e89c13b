"""The rows of one cluster count as one piece of evidence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from small_logs import SEEDS

from jaxrl_offline.data.folds import assign_folds
from jaxrl_offline.estimators import intervals
from jaxrl_offline.estimators.statistic import Statistic, weighted_mean


@given(SEEDS, st.integers(1, 6))
def test_copies_of_a_row_in_one_cluster_add_no_evidence(seed, copies):
    rng = np.random.default_rng(seed)
    x, order = rng.exponential(size=60), rng.permutation(60 * copies)
    user = np.repeat(np.arange(60), copies)[order]
    np.testing.assert_allclose(
        intervals.t_interval(Statistic(x[user]), cluster=user)[1:], stats.ttest_1samp(x, 0).confidence_interval()
    )
    np.testing.assert_allclose(intervals.bootstrap(Statistic(x[user]), cluster=user), intervals.bootstrap(Statistic(x)))
    assert intervals.lower_bound(x[user], cluster=user) == pytest.approx(intervals.lower_bound(x))
    fold = assign_folds(len(user), seed, cluster=[f"u{i}" for i in user])
    assert len(set(zip(user, fold, strict=True))) == 60 and set(np.bincount(fold)) == {12 * copies}


def test_a_ratio_over_unequal_clusters_has_the_sandwich_error():
    rng = np.random.default_rng(0)
    user = rng.integers(40, size=500) ** 2 // 40
    w, x = rng.exponential(size=500), rng.normal(size=40)[user] + rng.normal(size=500)
    value = w @ x / w.sum()
    totals = np.array([(w * (x - value))[user == u].sum() for u in set(user)]) / w.sum()
    half = stats.t.ppf(0.975, len(totals) - 1) * np.sqrt(totals @ totals * len(totals) / (len(totals) - 1))
    expected = [value, value - half, value + half]
    np.testing.assert_allclose(intervals.t_interval(weighted_mean(x, w), cluster=user), expected)
