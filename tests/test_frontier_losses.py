"""The model-based and flow agents, Decision Transformer, OptiDICE and Cal-QL against plain float64 loops."""

import dataclasses
from unittest import mock

import jax
import numpy as np
import pytest
from oracle import (
    ROWS,
    SPEC,
    gaussian_kl,
    members,
    mlp,
    one_update,
    q_values,
    squashed_draw,
    squashed_log_prob,
    td_errors,
    to_float64,
)
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp, softmax

from jaxrl_offline import dynamics, nn
from jaxrl_offline.agents import combo, cql, dt, ensemble, fql, ifql, mobile, mopo, optidice
from jaxrl_offline.agents.shared import model_based
from jaxrl_offline.data import samplers

IS_REAL = np.array([True, True, False, False, False])
DOUBT = np.float32([0, 0, 0.3, 0.1, 2.0])
SMALL_MODEL = {"model_members": 3, "model_hidden": (4,)}


def model_based_update(module, **settings):
    with mock.patch.object(model_based, "mixed", lambda key, batch, *_: model_based.Mixed(batch, IS_REAL, DOUBT)):
        return one_update(module, **SMALL_MODEL, **settings)


def soft_value(state, s, noise, actor=None):
    action, log_prob = squashed_draw((actor or state.actor).params, s, noise)
    return q_values(state.target_critic, s, action).min(), log_prob


def check_soft_actor(update, alpha, noise, critic):
    def terms(params):
        for i, (s, *_) in update.rows:
            action, log_prob = squashed_draw(params, s, noise[0, i])
            yield log_prob, q_values(critic.params, s, action).min()

    update.expect_gradient("actor", lambda params: np.mean([alpha * log_prob - q for log_prob, q in terms(params)]))
    entropy = -np.mean([log_prob for log_prob, _ in terms(update.before.actor.params)])
    update.expect_gradient("log_alpha", lambda log: log * (entropy + 2))
    update.expect_polyak(0.005)


@pytest.mark.parametrize("log_alpha", [-0.5, 0.5])
def test_mopo(log_alpha):
    update = model_based_update(mopo, state={"log_alpha": nn.Learner.create(np.float32(log_alpha))}, penalty=1.5)
    alpha, targets = min(1, np.exp(log_alpha)), []
    for i, (_, _, r, s2, done) in update.rows:
        q, log_prob = soft_value(update.before, s2, update.noise[0][0, i])
        targets.append(r - 1.5 * DOUBT[i] + 0.99 * (1 - done) * (q - alpha * log_prob))
    update.expect_td_gradient(targets)
    check_soft_actor(update, alpha, update.noise[-1], update.after.critic)


def proposed(update, i, here, later, uniform, actor=None):
    """Each of a row's sampled actions, with its log density and whether it is the policy's."""
    actor, batch = (actor or update.before.actor).params, update.batch
    own = [squashed_draw(actor, batch.observation[i], noise) for noise in here[:, i]]
    own += [squashed_draw(actor, batch.next_observation[i], noise) for noise in later[1:, i]]
    return [(2 * u - 1, np.log(0.25), False) for u in uniform[:, i]] + [(*draw, True) for draw in own]


def backups(update, later, actor=None):
    values = [
        soft_value(update.before, s2, later[0, i], actor)[0] for i, s2 in enumerate(update.batch.next_observation)
    ]
    return update.batch.reward + 0.99 * (1 - update.batch.terminal) * np.array(values)


def test_combo():
    update = model_based_update(combo, action_samples=3, cql_weight=0.7)
    actor_noise, *draws = update.noise
    stepped = update.after.actor

    def critic_loss(params):
        down, up = [], []
        for i, (s, a, *_) in update.rows:
            actions = proposed(update, i, *draws, stepped)
            down.append(logsumexp([q_values(params, s, x) - log for x, log, _ in actions], axis=0))
            up += [q_values(params, s, a)] * int(IS_REAL[i])
        gap = np.mean(down, axis=0) - np.mean(up, axis=0)
        return np.sum(td_errors(update, params, backups(update, draws[1], stepped)) + 0.7 * gap)

    update.expect_gradient("critic", critic_loss)
    check_soft_actor(update, np.exp(update.before.log_alpha.params), actor_noise, update.before.critic)


FLOORS = np.float32([5, -5, 0.2, -0.1, 0.5])


def test_calibration_floors_the_policys_samples_alone():
    update = one_update(cql, drawn=lambda batch: (batch, FLOORS), calibrate=True, action_samples=2)
    draws, weight = update.noise[:3], 5 * np.exp(update.before.log_multiplier.params)

    def critic_loss(params):
        gaps = []
        for i, (s, a, *_) in update.rows:
            floored = [
                np.maximum(q_values(params, s, x), FLOORS[i] if is_own else -np.inf) - log
                for x, log, is_own in proposed(update, i, *draws)
            ]
            gaps.append(logsumexp(floored, axis=0) - q_values(params, s, a))
        return np.sum(td_errors(update, params, backups(update, draws[1])) + weight * np.mean(gaps, axis=0))

    update.expect_gradient("critic", critic_loss)


DISCRETE = {"spec": dataclasses.replace(SPEC, discrete=True), "batch": {"action": np.array([0, 1, 1, 0, 1])}}


def test_discrete_calibration_floors_every_action():
    update = one_update(cql, drawn=lambda batch: (batch, FLOORS), calibrate=True, **DISCRETE)
    critics = members(update.before.critic.params)
    gaps = [
        logsumexp(np.maximum(mlp(x, s), FLOORS[i])) - mlp(x, s)[a] for i, (s, a, *_) in update.rows for x in critics
    ]
    update.expect("critic/penalty", np.mean(gaps))


def random_model():
    model = dynamics.Ensemble.blank(3, 2, (4,), 3)
    rng = np.random.default_rng(5)
    params = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.5, x.shape)), model.params)
    limits = {"observation": np.float32([[-99] * 3, [99] * 3]), "reward": np.float32([-99, 99])}
    return model.replace(params=params, limits=limits)


def predicted(member, s, a):
    """The mean and deviation of the successor and of the reward. A blank model's means and scales are all 1."""
    hidden = (np.concatenate([s, a]) - 1) @ member["kernel_0"] + member["bias_0"]
    out = hidden / (1 + np.exp(-hidden)) @ member["kernel_out"] + member["bias_out"]
    raw = np.append(out[3:6], out[7])
    log_variance = -14 + np.logaddexp(0, 2 - np.logaddexp(0, 2 - raw) + 14)
    return np.append(s + out[:3], out[6]) + 1, np.exp(log_variance / 2)


def test_a_models_two_uncertainties():
    model, s, a = random_model(), np.float32([0.3, -1, 2]), np.float32([0.5, -0.2])
    means, deviations = zip(*(predicted(member, s, a) for member in members(to_float64(model.params))), strict=True)
    predictions = model.predict_all(s, a)
    np.testing.assert_allclose(model.deviation(predictions), np.linalg.norm(deviations, axis=1), rtol=1e-4)
    pairs = [np.sum((means[i] - means[j]) ** 2) for i in range(3) for j in range(i)]
    assert model.spread(predictions) == pytest.approx(np.mean(pairs) ** 0.5, rel=1e-4)


@pytest.mark.parametrize(("least_reward", "floor"), [(-1.0, None), (0.5, None), (-1.0, 0.0)])
def test_mobile(least_reward, floor):
    spec = dataclasses.replace(SPEC, least_reward=least_reward)
    update = model_based_update(
        mobile, spec=spec, state={"model": random_model()}, successor_samples=2, penalty=3.0, target_floor=floor
    )
    state, (successor_noise, action_noise, next_noise, _), targets = update.before, update.noise, []
    for i, (s, a, r, s2, done) in update.rows:
        means = []
        for m, member in enumerate(members(state.model.params)):
            mean, deviation = (x[:3] for x in predicted(member, s, a))
            drawn = zip(mean + deviation * successor_noise[m, :, i], action_noise[m, :, i], strict=True)
            means.append(np.mean([soft_value(state, *each)[0] for each in drawn]))
        penalty = 0 if IS_REAL[i] else 3 * np.std(means, ddof=1)
        targets.append(r - penalty + 0.99 * (1 - done) * soft_value(state, s2, next_noise[i])[0])
    assert min(targets) < 0
    floored = targets if least_reward < 0 and floor is None else np.maximum(targets, 0)
    update.expect_td_gradient(floored)
    check_soft_actor(update, min(1, np.exp(state.log_alpha.params)), update.noise[-1], update.after.critic)


KNOWN, LEFT = np.float32([1, 1, 0, 1, 1]), np.float32([0.9, 0, 0.8, 0.7, 0.9])
FLOW = {
    "activation": "relu",
    "drawn": lambda batch: batch._replace(discount=LEFT, weight=KNOWN, action_weight=1.0),
    "flow_steps": 3,
}


def check_flow_and_critic(update, noise, time, next_values):
    def flow_loss(params):
        errors = [
            mlp(params, s, (1 - time[i]) * noise[i] + time[i] * a, time[i]) - (a - noise[i])
            for i, (s, a, *_) in update.rows
        ]
        return np.mean(KNOWN[:, None] * np.square(errors))

    def critic_loss(params):
        errors = [q_values(params, s, a) - r - LEFT[i] * next_values[i] for i, (s, a, r, *_) in update.rows]
        return np.mean(KNOWN[:, None] * np.square(errors), axis=0).sum()

    update.expect_gradient("flow", flow_loss)
    update.expect_gradient("critic", critic_loss)
    update.expect_polyak(0.005, lagged=True)


def flowed(params, s, action):
    for step in range(3):
        action = action + mlp(params, s, action, [step / 3]) / 3
    return np.clip(action, -1, 1)


@pytest.mark.parametrize(("target", "normalize_q"), [("mean", False), ("min", True)])
def test_fql(target, normalize_q):
    update = one_update(fql, **FLOW, target=target, normalize_q=normalize_q)
    state, (next_noise, noise, time, shared) = update.before, update.noise
    next_q = [
        q_values(state.target_critic, s2, np.clip(mlp(state.actor.params, s2, next_noise[i]), -1, 1))
        for i, s2 in enumerate(update.batch.next_observation)
    ]
    check_flow_and_critic(update, noise, time, getattr(np, target)(next_q, axis=1))

    def distances_and_values(params):
        for i, (s, *_) in update.rows:
            action = mlp(params, s, shared[i])
            distance = np.mean((action - flowed(state.flow.params, s, shared[i])) ** 2)
            yield distance, q_values(state.critic.params, s, np.clip(action, -1, 1)).mean()

    size = np.mean([abs(q) for _, q in distances_and_values(state.actor.params)]) if normalize_q else 1
    update.expect_gradient("actor", lambda p: np.mean([10 * x - q / size for x, q in distances_and_values(p)]))


def test_ifql():
    update = one_update(ifql, **FLOW)
    state = update.before
    check_flow_and_critic(update, *update.noise, [mlp(state.value.params, s)[0] for s in update.batch.next_observation])

    def value_loss(params):
        gaps = np.array(
            [q_values(state.target_critic, s, a).min() - mlp(params, s)[0] for _, (s, a, *_) in update.rows]
        )
        return np.mean(KNOWN * np.where(gaps < 0, 0.1, 0.9) * gaps**2)

    update.expect_gradient("value", value_loss)
    agent = ifql.make(ifql.Config(hidden=(6, 5), activation="relu", flow_steps=3, act_samples=4), SPEC)
    key, s = jax.random.key(1), update.batch.observation[0]
    candidates = [flowed(state.flow.params, s, np.float64(z)) for z in jax.random.normal(key, (4, 2))]
    best = max(candidates, key=lambda a: q_values(state.critic.params, s, a).min())
    np.testing.assert_allclose(jax.jit(agent.act)(key, state, s[None])[0], best, atol=1e-4)


def test_a_random_pair_backs_up_the_lower_of_two_different_critics():
    q = np.float32([[1], [2], [4], [8]])
    keys = jax.random.split(jax.random.key(0), 6000)
    drawn = jax.vmap(lambda key: ensemble._backed_up(key, ensemble.Config(target="pair"), jax.numpy.asarray(q)))(keys)
    assert [np.mean(drawn == x) for x in q] == pytest.approx([3 / 6, 2 / 6, 1 / 6, 0], abs=0.025)


def best_ratio(x):
    """The maximiser and maximum of w x - f(w), found by search."""

    def f(w):
        return w * np.log(w) - w + 1 if w < 1 else (w - 1) ** 2 / 2

    found = minimize_scalar(lambda log: f(np.exp(log)) - np.exp(log) * x, bounds=(-20, 5), options={"xatol": 1e-10})
    return np.exp(found.x), -found.fun


STARTS = np.float32(np.random.default_rng(4).normal(size=(ROWS, 3)))
DICE = {"drawn": lambda batch: (batch, STARTS), "alpha": 0.5, "discount": 0.5, "warmup_steps": 0}


def dice_errors(update, params):
    def value(s):
        return mlp(params["network"], s)[0] + params["level"] / 0.5

    errors = [0.1 * r + 0.5 * (1 - done) * value(s2) - value(s) for _, (s, _, r, s2, done) in update.rows]
    return np.array(errors), np.mean([value(s) for s in STARTS])


def test_optidice_by_cloning():
    update = one_update(optidice, **DICE, extraction="cloning", batch={"reward": np.float32([-20, 1, 3, -9, 0])})

    def value_loss(params):
        errors, first = dice_errors(update, params)
        return 0.5 * first + 0.5 * np.mean([best_ratio(x / 0.5)[1] for x in errors])

    update.expect_gradient("value", value_loss)
    ratios = np.array([best_ratio(x / 0.5)[0] for x in dice_errors(update, update.before.value.params)[0]])
    assert ratios.min() < 1 < ratios.max()
    update.expect_gradient(
        "actor",
        lambda p: -np.average([squashed_log_prob(p, s, a) for _, (s, a, *_) in update.rows], weights=ratios),
    )


def test_optidice_by_projection():
    update = one_update(optidice, **DICE)
    state = update.before
    errors, _ = dice_errors(update, state.value.params)

    def actor_loss(params):
        terms = []
        for i, (s, *_) in update.rows:
            [x] = q_values(state.advantage.params, s, squashed_draw(params, s, update.noise[0][0, i])[0]) / 0.5
            terms.append(gaussian_kl(params, state.clone.params, s) - (x if x < 0 else np.log(1 + x)))
        return np.mean(terms)

    update.expect_gradient("actor", actor_loss)
    update.expect_td_gradient(errors, "advantage")
    update.expect_cloning_gradient("clone")


def transformed(params, to_go, observations, actions, times):
    """Each step's action, with two heads, a token at a time."""

    def linear(own, x):
        return x @ own["kernel"] + own["bias"]

    def norm(own, x):
        return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * own["scale"] + own["bias"]

    body, tokens = params["body"], []
    for g, s, a, t in zip(to_go, observations, actions, times, strict=True):
        inputs = {"to_go": np.array([0.5 * g]), "observation": s, "action": a}
        tokens += [norm(body["norm_in"], linear(params[name], x) + params["time"][t]) for name, x in inputs.items()]
    for block in body["block_0"], body["block_1"]:
        normed = [norm(block["norm_attention"], x) for x in tokens]
        query, key, value = (
            np.array([linear(block[x], y).reshape(2, 3) for y in normed]) for x in ("query", "key", "value")
        )
        for i in range(len(tokens)):
            heads = [softmax(key[: i + 1, h] @ query[i, h] / 3**0.5) @ value[: i + 1, h] for h in range(2)]
            x = tokens[i] + linear(block["mix"], np.concatenate(heads))
            up = linear(block["up"], norm(block["norm_forward"], x))
            gelu = 0.5 * up * (1 + np.tanh((2 / np.pi) ** 0.5 * (up + 0.044715 * up**3)))
            tokens[i] = x + linear(block["down"], gelu)
    return np.array([np.tanh(linear(params["out"], norm(body["norm_out"], x))) for x in tokens[1::3]])


def test_decision_transformer_learns_and_acts():
    places, valid = np.array([[0, 1, 2], [3, 4, 4]]), np.array([[1, 1, 1], [1, 1, 0]], bool)
    settings = {"heads": 2, "context": 3, "dropout": None, "return_scale": 0.5, "target_return": 2.0}

    def windows(batch):
        return samplers.Window(jax.tree.map(lambda x: x[places], batch), valid, places + 7)

    update = one_update(dt, drawn=windows, max_gradient_norm=0.01, **settings)
    state, batch = update.before, update.batch

    def loss(params):
        steps = [(state.returns[batch.row[x]], batch.observation[x], batch.action[x], x + 7) for x in places]
        return np.mean(valid[..., None] * np.array([transformed(params, *x) - x[2] for x in steps]) ** 2)

    update.expect("actor/loss", loss(state.actor.params))
    assert np.sqrt(sum(np.sum(x**2) for x in jax.tree.leaves(update.gradient("actor")))) == pytest.approx(0.01, 1e-3)
    one_update(dt, drawn=windows, max_gradient_norm=1e9, **settings).expect_gradient("actor", loss)

    memory = dt.make(dt.Config(hidden=(6, 5), **settings), SPEC).memory
    held, to_go = memory.start(state), 2 - np.append(0, batch.reward.cumsum())
    for t in range(ROWS):
        action, held = jax.jit(memory.act)(None, state, held, batch.observation[t])
        seen = np.arange(max(0, t - 2), t + 1)
        expected = transformed(state.actor.params, to_go[seen], batch.observation[seen], batch.action[seen], seen)
        np.testing.assert_allclose(action, expected[-1], atol=1e-4)
        held = jax.jit(memory.observe)(state, held, batch.action[t], batch.reward[t])
