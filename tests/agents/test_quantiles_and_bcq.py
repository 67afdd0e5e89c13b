"""CQL on QR-DQN and discrete BCQ, against float64 loops of their authors' losses and against exact answers."""

import jax
import numpy as np
import optax
import pytest
from scipy import special

import jaxrl_offline as jo
from jaxrl_offline.agents import Batch, Spec, bcq, cql

pytestmark = pytest.mark.quick_compilation
ACTIONS = 3


def huber(error):
    return 0.5 * error**2 if abs(error) <= 1 else abs(error) - 0.5


def quantile_loss(weights, target_weights, batch):
    total = 0.0
    for seen, action, reward, following, discount in batch:
        own, later = (linear(x, at).reshape(ACTIONS, -1) for x, at in ((weights, seen), (target_weights, following)))
        targets = reward + discount * later[later.mean(axis=1).argmax()]
        for i, quantile in enumerate(own[action]):
            level = (i + 0.5) / len(targets)
            total += np.mean([abs(level - (target < quantile)) * huber(target - quantile) for target in targets])
        total += 4 * (special.logsumexp(own.mean(axis=1)) - own[action].mean())
    return total / len(batch)


def bcq_loss(weights, target_weights, batch, before):
    total = 0.0
    for seen, action, reward, following, discount in batch:
        probs = special.softmax(linear(before["clone"], following))
        chosen = np.where(probs / probs.max() > 0.3, linear(before["q"], following), -1e8).argmax()
        total += huber(
            linear(weights["q"], seen)[action] - reward - discount * linear(target_weights["q"], following)[chosen]
        )
        logits = linear(weights["clone"], seen)
        total += special.logsumexp(logits) - logits[action] + 0.01 * np.mean(logits**2)
    return total / len(batch)


def linear(weights, observation):
    return observation @ weights["kernel_out"] + weights["bias_out"]


@pytest.mark.parametrize("name", ["cql", "bcq"])
def test_a_step_descends_the_authors_loss(name, rng):
    module, settings = (cql, {"quantiles": 4, "cql_weight": 4.0}) if name == "cql" else (bcq, {})
    config = module.Config(hidden=(), critic_lr=1.0, target_every=2, **settings)
    agent = module.make(config, Spec(2, ACTIONS, discrete=True), optimizers={"critic": optax.sgd})
    state = agent.init(jax.random.key(0))
    weights, target, direction = (
        jax.tree.map(lambda x: rng.normal(size=x.shape), state.target_critic) for _ in range(3)
    )
    seen, following = rng.normal(size=(2, 16, 2))
    fields = seen, rng.integers(ACTIONS, size=16), rng.normal(size=16), following, 0.9 * (rng.random(16) > 0.2)
    rows = list(zip(*fields, strict=True))

    def loss(distance):
        moved = jax.tree.map(lambda x, d: x + distance * d, weights, direction)
        return quantile_loss(moved, target, rows) if name == "cql" else bcq_loss(moved, target, rows, weights)

    state = state._replace(critic=state.critic._replace(params=weights), target_critic=target)
    batch = Batch(*fields[:4], terminal=None, discount=fields[4])
    update = jax.jit(agent.update)
    first, _ = update(jax.random.key(0), state, batch)
    slopes = jax.tree.map(
        lambda old, new, d: np.sum((old - np.asarray(new)) * d), weights, first.critic.params, direction
    )
    assert sum(jax.tree.leaves(slopes)) == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-4)

    second, _ = update(jax.random.key(0), first, batch)
    jax.tree.map(np.testing.assert_array_equal, first.target_critic, jax.tree.map(np.float32, target))
    jax.tree.map(np.testing.assert_array_equal, second.target_critic, second.critic.params)


@pytest.mark.parametrize(("threshold", "best"), [(0.0, 2), (0.3, 1), (0.9, 0)])
def test_bcq_takes_the_best_action_among_those_that_are_likely_enough(threshold, best, rng, tmp_path):
    action = rng.choice(ACTIONS, 2000, p=[0.6, 0.35, 0.05])
    data = jo.Dataset.from_arrays(np.zeros((2000, 1)), action, 1.0 * action, np.ones(2000))
    jo.train("bcq", data, tmp_path, steps=400, hidden=(8,), critic_lr=0.01, threshold=threshold)
    assert jo.load_policy(tmp_path)([0.0]) == best


def test_both_refuse_continuous_actions():
    for module, config in (cql, cql.Config(quantiles=5)), (bcq, bcq.Config()):
        with pytest.raises(jo.InputError, match="discrete actions"):
            module.make(config, Spec(2, 1))
