"""Goals in hindsight have OGBench's mixture, and stay within their episode or the training data."""

import jax
import numpy as np
import pytest
from small_logs import numbered

from jaxrl_offline.agents import Replay
from jaxrl_offline.data import goals
from jaxrl_offline.data.scaling import Scaler


@pytest.fixture(scope="module")
def drawn():
    data = numbered([(4, False), (6, True)], stored_successors=True)
    replay = Replay.create(data, Scaler.fit(data, standardize=False))
    return jax.device_get(
        jax.jit(lambda: goals.hindsight(jax.random.key(0), replay, 200_000, 0.5, actor_anywhere=0.5))()
    )


def shares(values):
    found, counts = np.unique(values, return_counts=True)
    return dict(zip(found.tolist(), counts / counts.sum(), strict=True))


def test_the_goals_of_a_row_have_their_exact_probabilities(drawn):
    own = drawn.transition.row == 1
    rows = [0, 1, 2, 3, *range(100, 106)]
    of_value = dict.fromkeys(rows, 0.03) | {1: 0.23, 2: 0.03 + 0.25, 3: 0.03 + 0.125, 4: 0.125}
    of_actor = dict.fromkeys(rows, 0.05) | {2: 0.05 + 1 / 6, 3: 0.05 + 1 / 6, 4: 1 / 6}
    assert shares(drawn.value_goal[own]) == pytest.approx(of_value, abs=0.012)
    assert shares(drawn.actor_goal[own]) == pytest.approx(of_actor, abs=0.012)
    is_later = drawn.actor_steps < 10
    assert np.array_equal((drawn.actor_goal - drawn.transition.observation)[is_later, 0], drawn.actor_steps[is_later])


def test_each_step_costs_1_and_a_terminal_stays_away_for_ever(drawn):
    batch = drawn.transition
    here, goal = batch.observation[:, 0], drawn.value_goal[:, 0]
    is_stranded = (here == 105) & ~np.isin(goal, [105, 106])
    assert np.array_equal(batch.reward, np.select([goal == here, is_stranded], [0, -2], -1))
    assert np.array_equal(batch.discount, 0.5 * ((goal != here) & (here != 105)))
