"""MOPO's losses match plain float64 loops."""

import numpy as np
import pytest
from agent_oracles import DOUBT, check_soft_actor, model_based_update, soft_value

from jaxrl_offline import nn
from jaxrl_offline.agents import mopo

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


@pytest.mark.parametrize("log_alpha", [-0.5, 0.5])
def test_mopo(log_alpha):
    update = model_based_update(mopo, state={"log_alpha": nn.Learner.create(np.float32(log_alpha))}, penalty=1.5)
    alpha, targets = min(1, np.exp(log_alpha)), []
    for i, (_, _, r, s2, done) in update.rows:
        q, log_prob = soft_value(update.before, s2, update.noise[0][0, i])
        targets.append(r - 1.5 * DOUBT[i] + 0.99 * (1 - done) * (q - alpha * log_prob))
    update.expect_td_gradient(targets)
    check_soft_actor(update, alpha, update.noise[-1], update.after.critic)
