"""The choice among candidates, and the safest of them."""

import dataclasses

import hypothesis
import numpy as np
from hypothesis import strategies as st

from jaxrl_offline.improvement import Candidate, choosing


def ladder(*rows):
    """Each row is a gain, its standard error and any warnings. Each is bolder than the last."""
    return [
        Candidate(f"run-{i}", 1, gain, error, i, tuple(warnings)) for i, (gain, error, *warnings) in enumerate(rows)
    ]


def choose(candidates, correlation=0.0):
    error = np.array([own.standard_error for own in candidates])
    return choosing.choose(candidates, np.outer(error, error) * np.where(np.eye(len(error)), 1, correlation))


def test_a_tie_goes_to_the_nearer_and_a_clear_lead_does_not():
    candidates = ladder((0, 0.2), (1.0, 0.2), (1.2, 0.2))
    assert choose(candidates) == 1
    assert choose(candidates, correlation=0.9) == 2  # their difference is then known to within 0.09


def test_a_high_estimate_loses_by_its_doubt_or_its_warning():
    assert choose(ladder((0, 0.1), (1, 0.1), (3, 2.5))) == 1
    assert choose(ladder((0, 0.1), (1, 0.1), (9, 0.1, "off the data"), (np.nan, np.nan))) == 1
    assert choose(ladder((0, 0.1, "few"), (1, 0.1, "few"), (9, 0.1, "few", "off the data"))) == 1


def test_if_all_leave_the_data_their_estimates_are_ignored():
    candidates = [dataclasses.replace(x, out_of_support=True) for x in ladder((0, 1), (20, 1), (180, 1))]
    assert choose(candidates) == 0


@hypothesis.given(st.lists(st.tuples(st.integers(-40, 40), st.integers(1, 20)), min_size=1, max_size=8))
def test_the_choice_is_never_bolder_than_the_best_lower_bound_and_ignores_units(rows):
    place = choose(ladder(*rows))
    assert place <= np.argmax([gain - error for gain, error in rows])
    assert place == choose(ladder(*((1024 * gain, 1024 * error) for gain, error in rows)))


def test_the_safest_is_the_clone_unless_it_looks_worse_than_the_log():
    candidates = ladder((-0.1, 0.2), (0.5, 0.2), (2, 0.2))
    assert choosing.safest(candidates, candidates[0], None) is candidates[0]
    candidates = ladder((-1, 0.2), (0.1, 0.2), (0.5, 0.2), (2, 0.2))
    assert choosing.safest(candidates, candidates[0], None) is candidates[2]
    candidates = ladder((-1, 0.2), (-0.5, 0.2), (0, 2), (1, 0.2), (5, 0.1, "off the data"))
    assert choosing.safest(candidates, candidates[0], rejected=candidates[3]) is candidates[1]
