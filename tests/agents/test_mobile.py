"""MOBILE's losses match plain float64 loops."""

import dataclasses

import numpy as np
import pytest
from agent_oracles import IS_REAL, check_soft_actor, model_based_update, predicted, random_model, soft_value
from oracle import SPEC, members

from jaxrl_offline.agents import mobile

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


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
