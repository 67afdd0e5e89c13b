"""FQL's losses match plain float64 loops."""

import numpy as np
import pytest
from agent_oracles import FLOW, check_flow_and_critic, flowed
from oracle import mlp, one_update, q_values

from jaxrl_offline.agents import fql

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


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
