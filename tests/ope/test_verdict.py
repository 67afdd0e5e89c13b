"""A verdict follows from the gain, and repeated ids are found."""

import numpy as np
import pytest

from jaxrl_offline.estimators import gains
from jaxrl_offline.estimators.statistic import Statistic
from jaxrl_offline.ope import repeated_ids, verdict


def test_a_repeated_id_is_known_by_its_name_or_by_its_one_action():
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(100), 10)
    alike, unlike = rng.normal(size=100)[user] + rng.normal(size=1000), rng.normal(size=1000)
    assert repeated_ids.find_repeated_id({"CustomerID": user}, alike) == repeated_ids.RepeatedId(
        "CustomerID", 100, 10, True
    )
    assert not repeated_ids.find_repeated_id({"user": user}, unlike).dependent
    assert repeated_ids.find_repeated_id({"kunde": user}, alike, user % 2).name == "kunde"
    others = {"age": user, "paid": user, "row_id": np.arange(1000), "region_id": user % 5}
    assert repeated_ids.find_repeated_id(others, alike, rng.integers(2, size=1000)) is None


def decide(terms, causes=()):
    return verdict.decide(gains.compare(gains.spread_of([Statistic(terms)])), "it", 0.95, len(terms), causes)


def test_the_four_outcomes():
    noise = np.tile([-1.0, 1.0], 200)
    assert [decide(noise + shift).outcome for shift in (0.2, -0.2, 0.05)] == ["better", "worse", "undecided"]
    assert decide(noise + 0.2, ["a cause"]).outcome == decide(noise * np.nan).outcome == "untrusted"
    assert decide(noise).more is None and decide(noise + 0.2).more is None


def test_the_rows_asked_for_settle_the_gain_four_times_in_five():
    rows = 400 + decide(np.tile([-1.0, 1.0], 200) + 0.05).more
    logs = np.random.default_rng(0).normal(0.05, 1, (500, rows))
    assert np.mean([decide(terms).outcome == "better" for terms in logs]) == pytest.approx(0.8, abs=0.05)
