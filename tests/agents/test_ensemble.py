"""The ensemble agent's losses match plain float64 loops."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import ACTION, members, mlp, one_update, q_values, squashed_draw, td_errors

from jaxrl_offline.agents import ensemble

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def action_gradient(member, s, a):
    steps = 1e-3 * np.eye(ACTION)  # a ReLU network is linear nearby
    return np.array([mlp(member, s, a + step)[0] - mlp(member, s, a - step)[0] for step in steps]) / 2e-3


@pytest.mark.parametrize(
    ("target", "objective", "edac"), [("min", "min", True), ("mean", "variance", False), ("independent", "std", False)]
)
def test_ensemble(target, objective, edac):
    update = one_update(ensemble, critics=3, target=target, objective=objective, edac=edac, edac_weight=2.0)
    state, (next_noise, actor_noise) = update.before, update.noise
    alpha = np.exp(update.after.log_alpha.params)

    targets = []
    for i, (_, _, r, s2, done) in update.rows:
        action, log_prob = squashed_draw(update.after.actor.params, s2, next_noise[0, i])
        q = q_values(state.target_critic, s2, action)
        backed_up = q.min() if target == "min" else q.mean() if target == "mean" else q
        targets.append(r + 0.99 * (1 - done) * (backed_up - alpha * log_prob))

    def diversity(params):
        terms = []
        for _, (s, a, *_) in update.rows:
            gradients = [action_gradient(member, s, a) for member in members(params)]
            units = [g / (np.linalg.norm(g) + 1e-10) for g in gradients]
            terms.append(sum(x @ y for x, y in itertools.permutations(units, 2)) / 2)
        return np.mean(terms)

    def actor_loss(params):
        terms = []
        for i, (s, *_) in update.rows:
            action, log_prob = squashed_draw(params, s, actor_noise[0, i])
            q = q_values(state.critic.params, s, action)
            gain = {"min": q.min(), "std": q.mean() - 4 * q.std(), "variance": q.mean() - 4 * q.var()}[objective]
            terms.append(alpha * log_prob - gain)
        return np.mean(terms)

    update.expect("critic/td_error", td_errors(update, state.critic.params, targets).mean())
    update.expect("actor/loss", actor_loss(state.actor.params))
    if edac:
        update.expect("critic/penalty", diversity(state.critic.params))
    update.expect_gradient("critic", lambda p: td_errors(update, p, targets).sum() + (2 * diversity(p) if edac else 0))
    update.expect_gradient("actor", actor_loss)
    update.expect_polyak(0.005)


def test_a_random_pair_backs_up_the_lower_of_two_different_critics():
    q = np.float32([[1], [2], [4], [8]])
    keys = jax.random.split(jax.random.key(0), 6000)
    drawn = jax.vmap(lambda key: ensemble._backed_up(key, ensemble.Config(target="pair"), jax.numpy.asarray(q)))(keys)
    assert [np.mean(drawn == x) for x in q] == pytest.approx([3 / 6, 2 / 6, 1 / 6, 0], abs=0.025)


def test_critics_that_agree_or_are_flat_have_finite_gradients():
    assert not jax.grad(lambda q: ensemble.deviation(q).sum())(jnp.ones((3, 2))).any()
    assert np.isfinite(jax.grad(ensemble.gradient_similarity)(jnp.zeros((3, 2, 2)))).all()
