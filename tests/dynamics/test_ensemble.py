"""The learned model and its rollouts, in a linear world whose values have closed forms."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from agent_oracles import predicted, random_model
from locations import STORED
from oracle import members, to_float64

import jaxrl_offline as jo
from jaxrl_offline import dynamics
from jaxrl_offline.data import clusters
from jaxrl_offline.data.folds import assign_folds
from jaxrl_offline.dynamics.folds import Folds
from jaxrl_offline.estimators import fqe, rank_policies

pytestmark = pytest.mark.exact_matmul


@pytest.mark.quick_compilation
def test_a_models_two_uncertainties():
    model, s, a = random_model(), np.float32([0.3, -1, 2]), np.float32([0.5, -0.2])
    means, deviations = zip(*(predicted(member, s, a) for member in members(to_float64(model.params))), strict=True)
    predictions = model.predict_all(s, a)
    np.testing.assert_allclose(model.deviation(predictions), np.linalg.norm(deviations, axis=1), rtol=1e-4)
    pairs = [np.sum((means[i] - means[j]) ** 2) for i in range(3) for j in range(i)]
    assert model.spread(predictions) == pytest.approx(np.mean(pairs) ** 0.5, rel=1e-4)


SMALL = dynamics.Config(members=3, hidden=(32, 32), steps=2500)
QUICK = fqe.Config(discount=0.9, steps=500, hidden=(16,))


def simulate(policy, episodes, seed=0, steps=60):
    """x follows the action exactly, and y is noise. x + y^2 is earned, and an episode ends one step in five."""
    rng = np.random.default_rng(seed)
    state = np.zeros((episodes, steps + 1, 2))
    action = np.zeros((episodes, steps, 1))
    for step in range(steps):
        action[:, step] = policy(state[:, step], rng)
        state[:, step + 1, 0] = 0.5 * state[:, step, 0] + action[:, step, 0]
        state[:, step + 1, 1] = 0.5 * rng.normal(size=episodes)
    terminal = rng.random((episodes, steps)) < 0.2
    terminal[:, -1] = True
    live = terminal.cumsum(axis=1) - terminal == 0
    here = state[:, :-1][live]
    after = np.where(terminal[live][:, None], 1e3, state[:, 1:][live])  # what follows a terminal means nothing
    return jo.Dataset.from_arrays(here, action[live], here[:, 0] + here[:, 1] ** 2, terminal[live], None, after)


def worth(action, going_on=0.9 * 0.8):
    return (action / (1 - 0.5 * going_on) + 0.25) * going_on / (1 - going_on)


@pytest.fixture(scope="module")
def log():
    return simulate(lambda state, rng: rng.uniform(-1, 1, (len(state), 1)), 2000)


@pytest.fixture(scope="module")
def model_file(log, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    dynamics.load_or_fit(path, log, SMALL)
    return path


def test_the_model_learns_the_change_the_noise_the_reward_and_the_ending(model_file):
    model = dynamics.load(model_file)
    ensemble = model.ensemble
    observation = np.tile(np.float32([0.6, 0.4]), (4000, 1))
    prediction = ensemble.predict(ensemble.member(0), observation, np.full((4000, 1), -0.5))
    following = ensemble.successor(jax.random.key(0), observation, prediction)
    assert ensemble.chance.tolist() == [0, 1]
    np.testing.assert_allclose(following.mean(axis=0), [-0.2, 0], atol=0.06)
    np.testing.assert_allclose(following.std(axis=0), [0, 0.5], atol=0.05)
    assert (ensemble.reward(prediction)[0], prediction.ending[0]) == pytest.approx((0.76, 0.2), abs=0.05)
    # y cannot be foreseen, and is about one deviation of two columns. Nothing tells when an episode ends.
    one_step, five_steps, *_ = model.errors
    assert one_step.observation == pytest.approx(0.5**0.5 * 0.5 / ensemble.scaler.observation_scale[1], rel=0.05)
    assert one_step.reward < 0.1 < 0.4 < five_steps.reward and model.ending_error == pytest.approx(1, abs=0.02)


def test_no_member_trains_on_the_clusters_that_it_holds_out(log):
    data = dataclasses.replace(log, episode_clusters=np.arange(2000) % 7)
    held_out_by = assign_folds(2000, 0, 3, clusters.of(data))
    folds = jax.device_put(Folds.of(data, held_out_by))
    cluster = data.episode_clusters[data.episode_of_step]
    for member in range(3):
        trained = set(cluster[folds.training(jax.random.key(0), member, 500)])
        held = set(cluster[folds.held_out(member, 500)])
        assert not trained & held and len(trained | held) == 7


@pytest.mark.slow
def test_pure_noise_stops_the_fit_early():
    rng = np.random.default_rng(0)
    noise = jo.Dataset.from_arrays(*rng.normal(size=(3, 90)), np.arange(90) % 3 == 2)
    model = dynamics.fit(noise, SMALL)
    assert model.steps < SMALL.steps / 2 and model.errors[0].reward < 1.15


def test_rollouts_give_the_closed_form_however_a_policy_is_written(log, model_file):
    rng = np.random.default_rng(0)
    policies = {
        "traced": lambda x: 0 * x[:, :1] + 0.5,
        "numpy": lambda x: np.zeros_like(np.asarray(x)[:, :1]) + 0.5,
        "keyed": lambda x, key: jax.random.uniform(key, (len(x), 1), minval=-1, maxval=0),
        "own noise": lambda x: np.full((len(x), 1), rng.choice([-1.0, 1.0]) * rng.uniform(0.5, 0.51)),
        "wild": lambda x: 0 * x[:, :1] + 8,
    }
    ranking = rank_policies(policies, log, QUICK, estimator="model", dynamics_file=model_file)
    found = {policy.name: policy for policy in ranking.policies}
    assert found["numpy"].estimate == pytest.approx(found["traced"].estimate, abs=1e-4)
    for name, action in ("traced", 0.5), ("keyed", -0.5):
        value, low, high = found[name].estimate
        assert low < worth(action) < high and not found[name].diagnostics.warnings
        assert value == pytest.approx(worth(action), abs=0.15)
    assert found["keyed"].estimate.high < found["traced"].estimate.low
    assert worth(-0.4) < found["own noise"].estimate.value < worth(0.4)  # tracing would have frozen its first draw
    assert ranking.behavior.low < worth(0) < ranking.behavior.high

    wild = ranking.policies[-1]
    assert wild.name == "wild" and "leave the data" in wild.diagnostics.warnings[0]
    assert wild.estimate.high - wild.estimate.low > 5
    assert (ranking.verdict.outcome, ranking.verdict.candidate) in [("better", "traced"), ("better", "numpy")]


@pytest.mark.slow
def test_a_log_that_never_varies_its_action_cannot_vouch_for_another():
    data = simulate(lambda state, rng: 0.3 + state[:, 1:], 2000)
    policies = {"same": lambda x: 0.3 + x[:, 1:], "other": lambda x: 0.8 - x[:, 1:]}
    same, other = rank_policies(policies, data, QUICK, estimator="model", dynamics=SMALL).policies
    assert same.estimate.low < worth(0.3) < same.estimate.high and not same.diagnostics.warnings
    assert other.name == "other" and other.diagnostics.warnings


def test_a_stored_model_is_refused_for_other_episodes_or_from_a_later_version(log, model_file, tmp_path):
    with pytest.raises(jo.InputError, match=r"model\.npz: is a model of other episodes"):
        dynamics.load_or_fit(model_file, jo.data.select_episodes(log, range(10)))
    with pytest.raises(jo.InputError, match="was fitted with seed 0, not 1"):
        dynamics.load_or_fit(model_file, log, SMALL, 1)
    with np.load(model_file) as stored:
        later = json.dumps(json.loads(stored["dynamics"].item()) | {"format_version": 2})
        np.savez(tmp_path / "later.npz", **{**stored, "dynamics": later})
    with pytest.raises(jo.InputError, match="later version"):
        dynamics.load(tmp_path / "later.npz")
    np.savez(tmp_path / "other.npz", x=[1])
    with pytest.raises(jo.InputError, match=r"other\.npz: is not a model"):
        dynamics.load_or_fit(tmp_path / "other.npz", log)


def test_a_model_of_format_1_predicts_as_it_did():
    ensemble = dynamics.load(STORED / "dynamics-v1.npz").ensemble
    expected = json.loads((STORED / "dynamics-v1.json").read_text())
    prediction = ensemble.predict_all(np.float32(expected["observation"]), np.float32(expected["action"]))
    np.testing.assert_allclose(ensemble.reward(prediction), expected["reward"], rtol=1e-4)
    np.testing.assert_allclose(prediction.ending, expected["ending"], rtol=1e-4)
