"""A stored policy gives its distribution's moments, V, and Q for chunks, in the user's units."""

import shutil

import jax
import numpy as np
import pytest
from locations import STORED
from scipy import integrate, stats

import jaxrl_offline as jo
from jaxrl_offline import nn


@pytest.mark.parametrize("mean, log_std", [(0.3, -4), (1.5, 0), (-2, 2), (0, 1)])
def test_a_squashed_gaussians_moments_are_its_integrals(mean, log_std):
    def expected(function):
        def integrand(z):
            return function(np.tanh(mean + np.exp(log_std) * z)) * stats.norm.pdf(z)

        return integrate.quad(integrand, -8, 8, limit=200)[0]

    centre = expected(lambda x: x)
    found = nn.TanhNormal(nn.Normal(np.float32([mean]), np.float32([log_std]))).moments()
    assert np.ravel(found) == pytest.approx([centre, expected(lambda x: (x - centre) ** 2) ** 0.5], abs=2e-5)


def test_v_and_the_spread_are_in_the_users_units(tmp_path, rng):
    observation = rng.integers(2, size=2000).astype(float)
    action = rng.normal(50 + 10 * observation, 4)
    data = jo.Dataset.from_arrays(observation, action, 1000 + 500 * observation, np.ones(2000))
    flags = {"hidden": (16,), "actor_lr": 0.02, "critic_lr": 0.02, "target_rate": 0.2, "beta": 1e-6, "expectile": 0.5}
    [run] = jo.train("iql", data, tmp_path, steps=600, scale_rewards=False, lr_schedule="cosine", **flags)
    policy = jo.load_policy(run.path)
    assert policy.value([[0], [1]]) == pytest.approx([1000, 1500], rel=0.02)
    mean, std = policy.mean_and_std([[0], [1]])
    assert mean.ravel() == pytest.approx([50, 60], abs=0.5) and std.ravel() == pytest.approx([4, 4], rel=0.1)


def test_a_policy_that_was_stored_without_v_says_so(tmp_path):
    policy = jo.load_policy(shutil.copytree(STORED / "resumable-v2/iql", tmp_path / "run"))
    with pytest.raises(jo.InputError, match="left its V out"):
        policy.value(policy.scaler.observation_mean)


def test_chunks_have_values_and_evaluate_takes_the_settings_for_acting(cli, data_file, tmp_path):
    flags = {"hidden": (4,), "chunk": 2, "steps": 1, "env": "Pendulum-v1", "eval_episodes": 1, "flow_steps": 2}
    [run] = jo.train("ifql", data_file, tmp_path / "run", **flags)
    policy = jo.load_policy(run.path)
    critics = nn.critics(3, 2, nn.critic_layers(policy.deployed.config), 2)
    exact = critics(policy.state.critic.params, jax.numpy.zeros(3), np.float32([0.5, -0.25]))
    assert policy.q_values(policy.scaler.observation_mean, [[1], [-0.5]]) == pytest.approx(np.asarray(exact), abs=1e-6)
    with pytest.raises(jo.InputError, match="chunks of actions"):
        policy.q_values(np.zeros((2, 3)), np.zeros((2, 1)))

    found = cli.json("evaluate", "--act-samples", 1, run.path, "--episodes", 1)
    alone = jo.evaluate(policy.with_settings(act_samples=1), "Pendulum-v1", 1).return_mean
    assert found["return_mean"] == pytest.approx(alone) and alone != pytest.approx(run.return_mean)
    assert "Did you mean --episodes?" in cli.error("evaluate", run.path, "--episode", 1)
    assert "at least 1" in cli.error("evaluate", run.path, "--act-samples=0")
