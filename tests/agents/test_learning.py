"""The agents learn what they should, on problems small enough to know the answer."""

from pathlib import Path

import numpy as np
import pytest
from locations import EXAMPLE

import jaxrl_offline as jo

FAST = {"hidden": (64, 64), "batch_size": 128, "actor_lr": 1e-3, "critic_lr": 1e-3, "discount": 0.97}
QUICK_TARGET = FAST | {"target_rate": 0.02}
MODEL = {"model_members": 3, "model_hidden": (32, 32), "model_steps": 1000}
SHORT_RUNS = {
    "cql": QUICK_TARGET | {"cql_weight": 0.5, "action_samples": 2},
    "bear": QUICK_TARGET | {"vae_hidden": (32,), "mmd_threshold": 0.2, "backup_samples": 4, "warmup_steps": 300},
    "awr": FAST | {"optimizer": "adam", "td_lambda": 0.3, "temperature": 0.2, "iteration_steps": 200},
    "awac": {"hidden": (64, 64), "critic_lr": 1e-3, "temperature": 1.0},
    "ensemble": QUICK_TARGET | {"critics": 3},
    "iql": QUICK_TARGET | {"expectile": 0.9, "decay_steps": 0, "critic_lr": 3e-3},
    "td3bc": QUICK_TARGET | {"alpha": 250.0},
    "rebrac": QUICK_TARGET | {"actor_penalty": 0.001, "critic_penalty": 0.01},
    "abm": FAST | {"value_samples": 4},
    "mopo": QUICK_TARGET | MODEL,
    "combo": QUICK_TARGET | MODEL | {"action_samples": 1, "cql_weight": 0.5},
    "mobile": QUICK_TARGET | MODEL | {"successor_samples": 1},
    "fql": QUICK_TARGET | {"alpha": 0.3, "flow_steps": 3, "activation": "relu"},
    "ifql": QUICK_TARGET | {"critic_lr": 3e-3, "flow_steps": 3, "activation": "relu"},
    "optidice": FAST | {"alpha": 0.001, "critic_lr": 3e-3, "discount": 0.99, "batch_size": 256},
    str(EXAMPLE): {},
}


@pytest.mark.parametrize("agent", SHORT_RUNS, ids=lambda name: Path(name).stem)
@pytest.mark.slow_except("td3bc")
def test_agents_far_exceed_uniform_pendulum_data(agent, pendulum, tmp_path):
    steps = {"awac": 10_000, "iql": 20_000, "mopo": 3000, "fql": 3000}.get(agent, 5000)
    [run] = jo.train(agent, pendulum, tmp_path, SHORT_RUNS[agent], env="Pendulum-v1", steps=steps, eval_episodes=20)
    assert pendulum.episode_returns.mean() < -1200
    assert run.return_mean > -500


@pytest.fixture(scope="module")
def narrow():
    """One-step episodes whose actions cover a fifth of their range, and whose reward rises with the action."""
    rng = np.random.default_rng(0)
    state, action = rng.uniform(-1, 1, 1000), rng.uniform(-0.2, 0.2, 1000)
    return jo.Dataset.from_arrays(state, action, 1 + state + action, np.ones(1000), action_space=jo.data.Box.of(-1, 1))


@pytest.mark.slow
def test_an_ensemble_is_right_and_sure_on_the_data_and_unsure_off_it(narrow, tmp_path):
    jo.train("ensemble", narrow, tmp_path, {"hidden": (32, 32), "critics": 5, "critic_lr": 3e-3}, steps=1500)
    policy, rows = jo.load_policy(tmp_path), narrow.transitions
    mean, std = policy.q_mean_and_std(rows.observation, rows.action)
    assert np.abs(mean - rows.reward).mean() < 0.02
    assert policy.q_mean_and_std(rows.observation, np.sign(rows.action))[1].mean() > 3 * std.mean()
    assert policy.q_mean_and_std(5 * np.sign(rows.observation), rows.action)[1].mean() > 3 * std.mean()


@pytest.mark.parametrize("penalty", ["c0", "c1"])
@pytest.mark.slow
def test_cql_values_fall_as_its_weight_rises(narrow, tmp_path, penalty):
    states, values = narrow.transitions.observation, []
    for weight in 0.0, 0.3, 3.0:
        config = {"hidden": (32, 32), "batch_size": 64, "critic_lr": 3e-3, "cql_weight": weight, "penalty": penalty}
        jo.train("cql", narrow, tmp_path / str(weight), config, steps=400)
        policy = jo.load_policy(tmp_path / str(weight))
        values.append(policy.q_values(states, np.linspace(-1, 1, len(states))[:, None]).mean())
        if weight == 0:
            assert np.abs(policy.q_values(states, narrow.transitions.action) - narrow.transitions.reward).mean() < 0.05
    assert values[0] > values[1] + 0.1 > values[2] + 0.2
