"""The model-based, conservative and flow agents share these float64 loops."""

from unittest import mock

import jax
import numpy as np
from oracle import mlp, one_update, q_values, squashed_draw

from jaxrl_offline import dynamics
from jaxrl_offline.agents.shared import model_based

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
