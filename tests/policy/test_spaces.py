"""Structured observations and bounded actions keep their meaning from the log to the policy."""

import jax
import numpy as np
import pytest
from comparing import assert_same

import jaxrl_offline as jo
from jaxrl_offline.data import Box


@pytest.fixture
def structured():
    """The action is the goal's second coordinate."""
    x = np.random.default_rng(0).uniform(-1, 1, (300, 4)).astype(np.float32)
    observations = {"speed": x[:, 3], "goal": (x[:, :2], x[:, 2])}
    return x, jo.Dataset.from_arrays(observations, x[:, 1], np.zeros(300), np.ones(300), action_space=Box.of(-1, 1))


@pytest.mark.parametrize("name", ["a.hdf5", "a.npz", "a-v0"])
def test_structured_observations_keep_their_order_when_stored(structured, tmp_path, name):
    x, data = structured
    jo.save_dataset(data, tmp_path / name)
    stored = jo.load_dataset(tmp_path / name)
    assert stored.layout == (("goal/0", (2,)), ("goal/1", ()), ("speed", ()))
    np.testing.assert_array_equal(stored.steps.observation, x)
    assert_same(stored, data)


def test_a_policy_takes_structured_observations_in_any_key_order(structured, tmp_path):
    jo.train("bc", structured[1], tmp_path, {"hidden": (32,), "actor_lr": 1e-2}, steps=500)
    policy, observation = jo.load_policy(tmp_path), {"speed": -0.6, "goal": (np.array([0.0, 0.5]), 0.1)}
    assert policy(observation) == pytest.approx([0.5], abs=0.1)
    np.testing.assert_allclose(policy(observation), policy([0, 0.5, 0.1, -0.6]), atol=1e-6)
    np.testing.assert_allclose(policy(observation), jax.jit(policy)(observation), atol=1e-6)
    with pytest.raises(jo.InputError, match="has the parts goal/0, goal/1, speed"):
        policy({"speed": 0.0})


def test_actions_of_70_within_0_and_100_clone_to_70_despite_a_constant_feature(fields, tmp_path):
    fields["observations"][:, 0] = fields["next_observations"][:, 0] = 3
    data = jo.Dataset.from_arrays(**fields | {"actions": np.full(200, 70.0)}, action_space=Box.of(0, 100))
    jo.train("bc", data, tmp_path, {"hidden": (16,), "actor_lr": 3e-3}, steps=1000)
    np.testing.assert_allclose(jo.load_policy(tmp_path)(fields["observations"]), 70, atol=1)


def test_actions_on_a_bound_are_cloned_and_one_far_outside_is_refused(fields, tmp_path):
    actions = np.where(fields["observations"][:, 0] > 0, 100.0, 0.0)
    data = jo.Dataset.from_arrays(**fields | {"actions": actions}, action_space=Box.of(0, 100))
    jo.train("bc", data, tmp_path, {"hidden": (16,), "actor_lr": 1e-2}, steps=1000)
    np.testing.assert_allclose(jo.load_policy(tmp_path)([[1, 0, 0], [-1, 0, 0]]), [[100], [0]], atol=3)
    actions[17] = 150
    with pytest.raises(jo.InputError, match="actions, row 17"):
        jo.Dataset.from_arrays(**fields | {"actions": actions}, action_space=Box.of(0, 100))
