"""Stored policies, in the user's units."""

from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl_offline as jo
from jaxrl_offline.agents import registry

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def trained(agent, data, out, steps=20, config=None, **options):
    small = {"hidden": (16,), "batch_size": 32} | ({"vae_hidden": (16,)} if agent == "bear" else {})
    [result] = jo.train(agent, data, out, small | (config or {}), steps=steps, **options)
    assert result.status == "finished"
    return result


# combo and mobile are stored as mopo is.
@pytest.mark.parametrize("agent", [name for name in registry.FOR_EPISODES if name not in ("combo", "mobile")])
@pytest.mark.slow_except("cql", "bc", "td3bc")
def test_a_stored_policy_acts_as_it_did_in_training(agent, fields, tmp_path):
    fields["actions"][::2] = np.sign(fields["actions"][::2]) * 2  # on the bounds
    fields["observations"][:, 1] = fields["next_observations"][:, 1] = 7.0  # a constant feature
    result = trained(agent, fields, tmp_path, env="Pendulum-v1", eval_episodes=2)
    (Path(result.path) / "state.npz").unlink()
    assert not any("optimizer" in name or "target" in name for name in np.load(Path(result.path) / "policy.npz"))

    policy, observations = jo.load_policy(result.path), fields["observations"][:2]
    assert jo.evaluate(policy, "Pendulum-v1", 2).return_mean == result.return_mean
    assert policy(observations).shape == (2, 1)
    np.testing.assert_allclose(policy(observations[1].tolist()), policy(observations)[1], atol=1e-5)
    np.testing.assert_allclose(jax.jit(policy)(observations), policy(observations), atol=1e-5)


def test_cloning_returns_the_users_units(fields, tmp_path):
    fields |= {"actions": np.full(200, 70.0)} | {
        x: 1e4 * fields[x] + 1e5 for x in ("observations", "next_observations")
    }
    trained("bc", fields, tmp_path / "declared", 1500, {"actor_lr": 3e-3}, action_low=(0,), action_high=(100,))
    np.testing.assert_allclose(jo.load_policy(tmp_path / "declared")(fields["observations"]), 70, atol=0.5)
    trained("bc", fields, tmp_path / "constant")
    assert (jo.load_policy(tmp_path / "constant")(fields["observations"]) == 70).all()


def test_densities_are_in_the_users_units(fields, tmp_path):
    trained("cql", fields, tmp_path, action_low=(-5,), action_high=(15,))
    policy, grid = jo.load_policy(tmp_path), np.linspace(-5, 15, 4001)
    assert np.trapezoid(np.exp(policy.log_prob(np.zeros(3), grid[:, None])), grid) == pytest.approx(1, abs=1e-3)


def test_bad_queries_are_named(fields, tmp_path):
    trained("bc", fields, tmp_path, seeds=(0,))
    policy = jo.load_policy(tmp_path)
    with pytest.raises(jo.InputError, match=r"3 values.*\(4,\)"):
        policy(np.zeros(4))
    with pytest.raises(jo.InputError, match=r"observation\[1, 2\] is not finite"):
        policy([[0, 0, 0], [0, 0, np.nan]])
    with pytest.raises(jo.InputError, match="no density"):
        policy.log_prob(np.zeros(3), [0])
