"""D4RL's locomotion simulators have its physics and scores, and a wrong name is refused."""

import json

import numpy as np
import pytest

import jaxrl_offline as jo
from jaxrl_offline.envs import normalized_score

BODIES = {"hopper": "Hopper-v4", "halfcheetah": "HalfCheetah-v4", "walker2d": "Walker2d-v4"}


@pytest.mark.parametrize("body", BODIES)
def test_the_rule_gives_the_fitted_constants(shared, body):
    fitted = json.loads((shared / "data/d4rl/physics.json").read_text())[BODIES[body]]
    model = jo.make_env(f"d4rl:{body}").unwrapped.model
    for name in "body_mass", "body_inertia", "body_ipos", "body_iquat", "geom_margin":
        np.testing.assert_allclose(getattr(model, name), fitted[name], atol=1e-9, err_msg=name)


def test_a_capsule_weighs_what_a_longer_cylinder_does():
    model = jo.make_env("d4rl:hopper").unwrapped.model
    radius, half_length = model.geom("thigh_geom").size[:2]
    assert model.body("thigh").mass[0] == pytest.approx(1000 * np.pi * radius**2 * (2 * half_length + radius))


@pytest.mark.parametrize("quality", ["medium", "medium-replay"])
@pytest.mark.parametrize("body", BODIES)
def test_recorded_transitions_replay(shared, body, quality):
    rows = jo.load_dataset(shared / f"data/d4rl/{body}-{quality}-v2.hdf5").transitions
    env = jo.make_env(f"d4rl:{body}").unwrapped
    env.reset(seed=0)
    split, errors = env.model.nq - 1, []
    for observation, action, reward, following, _ in zip(*(field[::30] for field in rows), strict=True):
        # Observed velocities are clipped at 10, so such a row does not give the state.
        if body == "halfcheetah" or np.abs(observation[split:]).max() < 10:
            env.set_state(np.append(0, observation[:split]), observation[split:])
            simulated, paid, *_ = env.step(action)
            errors.append((np.abs(simulated - following).max(), abs(paid - reward)))
    assert len(errors) > 100
    assert (np.median(errors, axis=0) < 1e-5).all()


def test_scores_run_from_random_to_expert_and_only_on_d4rl_physics():
    assert normalized_score("d4rl:hopper", -20.272305) == 0
    assert normalized_score("d4rl:hopper", 3234.3) == pytest.approx(100)
    assert normalized_score("Hopper-v5", 1000) is None


@pytest.mark.parametrize(("name", "message"), [("d4rl:hoper", "Did you mean d4rl:hopper"), ("Pendulm-v1", "Pendulum")])
def test_a_misspelt_environment_gets_a_suggestion(name, message):
    with pytest.raises(jo.InputError, match=message):
        jo.make_env(name)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(jo.InputError, match=r"pip install 'jaxrl-offline\[mujoco\]'"):
        jo.make_env("d4rl:hopper")
