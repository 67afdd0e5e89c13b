"""The DOPE study ranks its policies and compares them with rollouts."""

import numpy as np
import pytest
from scipy import stats


@pytest.mark.slow
def test_dopes_policies_are_ranked_from_a_small_log(reproduce, shared):
    flags = "--bodies", "hopper", "--rows", 5000, "--rollouts", 1, "--steps", 1000, "--estimator", "fqe"
    rows, [agreement] = reproduce("dope", "--policies", shared / "data/policies", *flags)
    truth = {row["policy"]: row["rollouts"] for row in rows}
    assert (truth[0], truth[10]) == pytest.approx((58, 260), abs=5)
    assert agreement["regret"] == pytest.approx((max(truth.values()) - rows[0]["rollouts"]) / np.ptp([*truth.values()]))
    assert all(row["warnings"] for row in rows)  # a dozen episodes are too few
    # So few cannot order the trained policies, but the untrained one belongs below all five that made the log.
    order = [row["policy"] for row in rows]
    assert sorted(order) == list(range(11)) and order.index(0) > max(map(order.index, range(1, 6)))
    # Estimates fall down the table, and rise only where the policies that leave the data begin.
    values = [row["value"] for row in rows]
    assert np.sum(np.diff(values) > 0) <= 1
    assert agreement["spearman"] == pytest.approx(stats.spearmanr(values, [*truth.values()]).statistic)
