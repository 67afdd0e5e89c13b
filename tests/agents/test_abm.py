"""ABM's losses match plain float64 loops, and its filter keeps the right rows."""

import jax
import numpy as np
import pytest
from oracle import gaussian_kl, one_update, q_values, squashed_draw, squashed_log_prob

import jaxrl_offline as jo
from jaxrl_offline.agents import abm
from jaxrl_offline.training.problem import Options, Problem

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def test_abm():
    kept = np.float32([1, 0, 1, 1, 0])
    update = one_update(abm, state={"kept": kept}, value_samples=3, epsilon=0.2)
    state, (next_noise, actor_noise) = update.before, update.noise
    targets = []
    for i, (_, _, r, s2, done) in update.rows:
        actions = [squashed_draw(state.actor.params, s2, noise)[0] for noise in next_noise[:, i]]
        targets.append(r + 0.99 * (1 - done) * np.mean([q_values(state.target_critic, s2, a).min() for a in actions]))

    def actor_loss(params):
        terms = []
        for i, (s, *_) in update.rows:
            q = q_values(state.critic.params, s, squashed_draw(params, s, actor_noise[0, i])[0]).min()
            terms.append(np.exp(state.log_multiplier.params) * (gaussian_kl(params, state.prior.params, s) - 0.2) - q)
        return np.mean(terms)

    def prior_loss(params):
        return -np.mean([kept[update.batch.row[i]] * squashed_log_prob(params, s, a) for i, (s, a, *_) in update.rows])

    excess = np.mean([gaussian_kl(state.actor.params, state.prior.params, s) for s in update.batch.observation]) - 0.2
    update.expect_td_gradient(targets)
    update.expect_gradient("actor", actor_loss)
    update.expect_gradient("prior", prior_loss)
    update.expect_gradient("log_multiplier", lambda log: -log * excess)


def test_abm_filters_on_returns_to_the_end_of_a_snippet():
    rewards, terminals, timeouts = [0, 0, 9, 0, 0, 0.5, 1.5], [0, 0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 0, 0, 1]
    zeros = np.zeros(7)
    problem = Problem.create(jo.Dataset.from_arrays(zeros, zeros, rewards, terminals, timeouts, zeros), Options())
    agent = abm.make(abm.Config(hidden=(2,), snippet_length=3, discount=0.5), problem.spec)
    state = agent.init(jax.random.key(0))
    worth_two = jax.tree.map(np.zeros_like, state.target_critic) | {"bias_out": np.full((2, 1), 2.0)}
    # The returns are 2.5, 5, 10 | 0, 0 | 1.5 | 2.5. A one-step filter would drop the first two.
    assert agent.refresh(state._replace(target_critic=worth_two), problem.replay).kept.tolist() == [1, 1, 1, 0, 0, 0, 1]


def test_abm_keeps_every_action_until_its_first_iteration_ends(tmp_path):
    zeros, rewards = np.zeros(8), np.full(8, -100.0)
    data = jo.Dataset.from_arrays(zeros, zeros, rewards, np.ones(8), zeros, zeros)
    config = {"hidden": (2,), "batch_size": 4, "value_samples": 1, "iteration_steps": 5}
    [run] = jo.train("abm", data, tmp_path, config, steps=10, log_every=5)
    assert [row["prior/kept"] for row in jo.training.RunFolder(run.path).metrics()] == [1, 0]
