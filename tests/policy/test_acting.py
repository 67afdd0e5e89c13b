"""Noise and memory reach a policy wherever it acts: rollouts, collection, the estimators and exports."""

import gymnasium
import jax
import numpy as np
import pytest
import recalling_agent
from locations import EXAMPLE, STORED

import jaxrl_offline as jo
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.estimators import fqe, rank_policies
from jaxrl_offline.ope.policy import targets
from jaxrl_offline.policy.export import export_policy

pytestmark = pytest.mark.exact_matmul


class Echo(gymnasium.Env):
    """Four steps, each of which pays 1 plus the action."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), 1 + float(action[0]), self.time == 4, False, {}


@pytest.fixture(scope="module")
def echoes():
    return jo.collect(Echo, episodes=1000)


@pytest.fixture(scope="module")
def recalling(echoes, tmp_path_factory):
    [run] = jo.train(recalling_agent, echoes, tmp_path_factory.mktemp("run"), steps=1, env=Echo, holdout=0.9)
    assert run.return_mean == pytest.approx(1 + 1.1 + 1.21 + 1.331)
    return jo.load_policy(run.path, recalling_agent)


@pytest.fixture(scope="module")
def noisy(echoes, tmp_path_factory):
    [run] = jo.train(
        EXAMPLE, echoes, tmp_path_factory.mktemp("run"), {"hidden": (4,), "draws": 1}, steps=200, env="none"
    )
    return jo.load_policy(run.path, EXAMPLE)


def test_noise_is_fresh_seeded_and_blind_to_the_batch(noisy):
    observation = np.zeros((500, 1))
    assert np.ptp(noisy(observation)) < 1e-6 and noisy(observation[0]) == pytest.approx(noisy(observation)[7])
    assert noisy(observation, key=jax.random.key(1)).std() == pytest.approx(3**-0.5, abs=0.1)

    few, many, other = (jo.collect(Echo, n, noisy, seed=seed).steps.action for n, seed in [(2, 0), (5, 0), (2, 1)])
    assert len(np.unique(many)) == 20
    np.testing.assert_allclose(few, many[:8], atol=1e-6)
    assert not np.allclose(few, other)
    # One draw for a whole episode would make the deviation twice as large.
    assert jo.evaluate(noisy, Echo, episodes=200).return_std == pytest.approx(2 * 3**-0.5, abs=0.25)


def test_an_estimate_averages_over_the_noise():
    """The reward is the action squared, so uniform actions are worth 1/3, and no single draw need be."""
    action = np.random.default_rng(0).uniform(-1, 1, 2000)
    data = jo.Dataset.from_arrays(np.zeros(2000), action, action**2, np.ones(2000))
    policies = {"uniform": lambda observation, key: jax.random.uniform(key, observation.shape, minval=-1)}
    [ranked] = rank_policies(policies, data, fqe.Config(steps=600, hidden=(16,)), estimator="fqe").policies
    assert ranked.estimate.value == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.slow
def test_a_model_rolls_out_a_memory():
    """The first reward is 3, and each later one is the action, here a tenth of the rewards so far."""
    action = np.random.default_rng(0).uniform(-1, 1, 1500)
    first = np.arange(1500) % 3 == 0
    logged = np.zeros(1500), action, np.where(first, 3, action), np.roll(first, -1)
    data = jo.Dataset.from_arrays(*logged, action_space=jo.data.Box.of(-1, 1))
    spec = jo.agents.Spec(1, 1, False)
    scaler = Scaler.fit(data, data.action_space)
    policy = jo.Policy(recalling_agent.make, recalling_agent.Config(), spec, {"unused": 0.0}, scaler)
    model = jo.dynamics.Config(members=3, hidden=(32,), steps=1500)
    ranking = rank_policies({"it": policy}, data, fqe.Config(1.0), estimator="model", horizon=3, dynamics=model)
    assert ranking.policies[0].estimate.value == pytest.approx(3 * 1.1**2, abs=0.05)


def test_the_estimators_take_a_memory_through_the_logged_history(recalling, echoes):
    asked, _ = targets.query({"it": recalling}, echoes, 0.0, 0)
    earned = np.cumsum(echoes.steps.reward.reshape(-1, 4), axis=1).ravel()
    np.testing.assert_allclose(asked.following[0, :, 0, 0], earned / 10, atol=1e-6)
    np.testing.assert_allclose(asked.here[0, :, 0, 0], (earned - echoes.steps.reward) / 10, atol=1e-6)


def play(exported, rewards):
    """Two rows, of which the second begins a new episode at every step."""
    actions = np.zeros((2, 1), np.float32)
    memory = (np.zeros(2, np.float32),)
    taken = []
    for time, reward in enumerate(rewards):
        history = np.array([time == 0, True]), actions, np.float32([reward, reward]), *memory
        actions, memory = exported.call(np.zeros((2, 1), np.float32), jax.random.PRNGKey(time), history)
        taken.append(actions[:, 0])
    return np.transpose(taken)


def test_an_export_carries_its_memory(recalling, tmp_path):
    export_policy(recalling, tmp_path / "policy", key=True)
    for path in tmp_path / "policy", STORED / "policy-v2.jaxexport":
        exported = jax.export.deserialize(bytearray(path.read_bytes()))
        assert exported.fun_name.endswith("_v2")
        np.testing.assert_allclose(play(exported, [9, 1, 2]), [[0, 0.1, 0.3], [0, 0, 0]], atol=1e-6)


def test_an_export_draws_from_its_key(noisy, tmp_path):
    observation = np.zeros((5, 1), np.float32)
    exported = export_policy(noisy, tmp_path / "policy", key=True)
    key = jax.random.PRNGKey(3)
    np.testing.assert_allclose(exported.call(observation, key), noisy(observation, key=key), atol=1e-5)
    assert len(np.unique(exported.call(observation, key))) == 5
    with pytest.raises(jo.InputError, match="needs --key"):
        export_policy(noisy, tmp_path / "keyless")
