"""Rollouts and collected logs record what the policy and the simulator did."""

import gymnasium
import numpy as np
import pytest
from scipy.stats import norm

import jaxrl_offline as jo
from jaxrl_offline.data import Discrete


def lean(observations):
    return (observations[:, 2] > 0).astype(int)


def test_side_by_side_episodes_equal_a_plain_loop():
    env, expected = gymnasium.make("CartPole-v1"), []
    for seed in np.random.SeedSequence(3).generate_state(40).tolist():
        observation, done, rewards = env.reset(seed=seed)[0], False, []
        while not done:
            observation, reward, terminal, timeout, _ = env.step(lean(observation[None])[0])
            done = terminal or timeout
            rewards.append(reward)
        expected.append(rewards)
    assert jo.evaluate(lean, "CartPole-v1", 40, seed=3).returns.tolist() == [sum(r) for r in expected]
    discounted = jo.evaluate(lean, "CartPole-v1", 40, seed=3, discount=0.9).returns
    np.testing.assert_allclose(discounted, [(1 - 0.9 ** len(r)) / 0.1 for r in expected])


def test_uniform_collection_records_true_successors_and_densities(pendulum):
    rows = pendulum.transitions
    assert pendulum.episode_lengths.tolist() == [200] * 200 and not rows.terminal.any()
    np.testing.assert_allclose(np.exp(pendulum.behavior_log_prob), 0.25)
    speed = np.clip(rows.observation[:, 2] + 0.05 * (15 * rows.observation[:, 1] + 3 * rows.action[:, 0]), -8, 8)
    np.testing.assert_allclose(rows.next_observation[:, 2], speed, atol=1e-5)


def test_noisy_collection_records_the_density_that_it_draws_from():
    data = jo.collect("Pendulum-v1", 20, lambda batch: np.full((len(batch), 1), 1.5), noise=0.5)
    action, inside = data.transitions.action[:, 0], norm.cdf(0.5) - norm.cdf(-3.5)
    np.testing.assert_allclose(np.exp(data.behavior_log_prob), norm.pdf(action, 1.5) / inside, rtol=1e-4)
    assert np.mean(action > 1.5) == pytest.approx((norm.cdf(0.5) - 0.5) / inside, abs=0.025)


def test_discrete_collection_records_epsilon_greedy_probabilities():
    data = jo.collect("CartPole-v1", 50, lean, noise=0.4)
    followed = data.transitions.action == lean(data.transitions.observation)
    assert data.action_space == Discrete(2) and data.transitions.terminal.sum() == 50
    np.testing.assert_allclose(np.exp(data.behavior_log_prob), np.where(followed, 0.8, 0.2), rtol=1e-6)
    assert followed.mean() == pytest.approx(0.8, abs=0.03)


def test_a_mixture_logs_equal_shares_of_the_rows_in_whole_episodes():
    policies = [lambda batch, torque=torque: np.full((len(batch), 1), torque) for torque in (-1, 1)]
    data = jo.collect("Pendulum-v1", policy=policies, rows=700)
    assert data.transitions.action[:, 0].tolist() == [-1] * 400 + [1] * 400 and data.env == "Pendulum-v1"
    assert len(np.unique(data.transitions.observation[data.episode_starts], axis=0)) == 4


def test_a_sampled_clone_logs_the_density_that_it_draws_from(cli, tmp_path):
    source = jo.collect("Pendulum-v1", 20, lambda batch: batch[:, :1], noise=0.1)
    jo.train("bc", source, tmp_path / "clone", {"hidden": (32,)}, stochastic=True, steps=3000, env="none")
    flags = "--env", "Pendulum-v1", "--policy", tmp_path / "clone", "--sample", "--rows", 4000
    cli("data", "collect", *flags, "--out", tmp_path / "log.hdf5")
    data = jo.load_dataset(tmp_path / "log.hdf5")
    noise = data.transitions.action[:, 0] - data.transitions.observation[:, 0]
    assert data.env == "Pendulum-v1" and noise.std() == pytest.approx(0.2, abs=0.03)
    assert data.behavior_log_prob.mean() == pytest.approx(-norm.entropy(scale=noise.std()), abs=0.05)
    assert "Choose one" in cli.error("data", "collect", *flags, "--noise", 0.1, "--out", tmp_path / "other.hdf5")


def test_a_simulator_that_changes_its_argument_leaves_the_log_alone():
    class Scaling(gymnasium.Wrapper):
        def step(self, action):
            action *= 0.1
            return super().step(action)

    data = jo.collect(lambda: Scaling(gymnasium.make("Pendulum-v1")), 1, lambda x: np.ones((len(x), 1)))
    assert (data.steps.action == 1).all()


def test_too_many_episodes_are_refused_before_any_memory_is_taken():
    with pytest.raises(jo.InputError, match="limit"):
        jo.evaluate(lambda x: np.zeros((len(x), 1)), "Pendulum-v1", 10**12)
