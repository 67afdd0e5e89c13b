"""COMBO's losses match plain float64 loops."""

import numpy as np
import pytest
from agent_oracles import IS_REAL, backups, check_soft_actor, model_based_update, proposed
from oracle import q_values, td_errors
from scipy.special import logsumexp

from jaxrl_offline.agents import combo

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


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
