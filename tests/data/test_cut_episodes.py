"""Episodes that were cut off: their last rows, their stored successors, and what is guessed to follow them."""

import numpy as np
import pytest
from small_logs import vector_log

import jaxrl_offline as jo
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.problem import Problem


def sampled(steps):
    return lambda env: [env.action_space.sample() for _ in range(steps)]


def test_frozen_lakes_false_steps_are_left_out():
    log = vector_log("FrozenLake-v1", "NextStep", sampled(1200))
    false_steps = (log["terminals"] | log["timeouts"])[:-1].sum()
    data = jo.load_dataset(log)
    assert false_steps > 100 and len(data.usable) == 1200 - false_steps
    assert not data.steps.observation[data.episode_starts].any()


def test_a_truncation_does_not_bootstrap_from_the_next_reset():
    log = vector_log("Pendulum-v1", "SameStep", sampled(1000), max_episode_steps=50)
    np.testing.assert_array_equal(jo.load_dataset(log).usable[:-1], ~log["timeouts"][:-1])


def test_successors_that_contradict_the_rows_are_named(fields):
    wrong = {"own observation": fields["observations"], "never the next row's": fields["next_observations"] * [1, 1, 9]}
    for cause, successors in wrong.items():
        with pytest.raises(jo.InputError, match=f"next_observations, row .*{cause}"):
            jo.load_dataset(fields | {"next_observations": successors})


def test_successors_with_fewer_digits_cut_nothing(fields):
    log = fields | {"next_observations": fields["next_observations"].round(3)}
    del log["timeouts"]
    assert jo.load_dataset(log).episode_lengths.tolist() == [50] * 4


def test_survivors_are_kept_with_those_who_convert():
    rng = np.random.default_rng(0)
    converts = rng.random(4000) < 0.19
    cut = ~converts & (np.arange(4000) % 3 == 2)
    data = jo.Dataset.from_arrays(rng.normal(size=4000), rng.integers(2, size=4000), 1.0 * converts, converts, cut)
    assert Problem.create(data, Options()).replay.steps.reward.mean() == pytest.approx(converts.mean())
