"""Stationary ratios and their estimates, against visits counted step by step and exactly solved MDPs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl_offline import linear
from jaxrl_offline._util.float64 import float64
from jaxrl_offline.envs.tabular import TabularMDP, random_mdp
from jaxrl_offline.estimators import duality, intervals

pytestmark = pytest.mark.exact_matmul

GAMMA = 0.9
STATES = 4
ENDINGS = pytest.mark.parametrize("ending", [0.0, 0.2], ids=["endless", "ending"])


@pytest.fixture(autouse=True)
def double_precision():
    with float64():
        yield


class World:
    """A log of the uniform policy, and a target that is far from it."""

    def __init__(self, mdp, episodes, seed=0, time_limit=20):
        self.mdp = mdp
        self.target = np.random.default_rng(0).dirichlet([0.5, 0.5], mdp.shape[0])
        self.data = mdp.simulate(np.full(mdp.shape, 0.5), episodes, seed, time_limit)
        self.state = self.data.steps.observation[:, 0].astype(int)
        self.next_state = self.data.steps.next_observation[:, 0].astype(int)
        self.start = self.state[self.data.episode_starts]
        self.action = self.data.steps.action
        self.reward = self.data.steps.reward.astype(float)
        self.terminal = self.data.steps.terminal

    def fitted_ratios(self):
        rows = self.state, self.action, self.next_state, self.terminal
        return np.asarray(duality.tabular_ratios(*rows, self.start, self.target, GAMMA))

    def counted_ratios(self):
        """Passes the target's mass along the logged rows, one step at a time."""
        counts = np.zeros(self.mdp.shape)
        np.add.at(counts, (self.state, self.action), 1)
        mass = np.bincount(self.start, minlength=len(counts)) / len(self.start)
        total = np.zeros(len(self.state))
        for step in range(400):
            on_row = mass[self.state] * self.target[self.state, self.action] / counts[self.state, self.action]
            total += GAMMA**step * on_row
            mass = np.bincount(self.next_state, on_row * ~self.terminal, len(counts))
        return (1 - GAMMA) * len(total) * total

    def log(self, ratios, q):
        lengths = self.data.episode_lengths
        v = np.sum(self.target * q, axis=1)

        def padded(rows, filler=np.nan):
            table = np.full((len(lengths), lengths.max()), filler)
            table[self.data.episode_of_step, self.data.time_of_step] = rows
            return table

        return duality.Log(
            reward=padded(self.reward),
            terminal=padded(self.terminal, False),
            ratio=padded(ratios[self.state, self.action]),
            length=lengths,
            q_hat=padded(q[self.state, self.action]),
            next_v_hat=padded(v[self.next_state]),
            start_v_hat=v[self.start],
        )


@settings(max_examples=8)
@given(seed=st.integers(0, 1000), ending=st.sampled_from([0.0, 0.1, 0.6]))
def test_tabular_ratios_are_the_counted_visits_even_with_unlogged_pairs(seed, ending):
    world = World(random_mdp(STATES, 2, ending, seed), episodes=3, seed=seed, time_limit=4)
    np.testing.assert_allclose(world.fitted_ratios()[world.state, world.action], world.counted_ratios(), atol=1e-9)


@ENDINGS
@pytest.mark.parametrize("variant", ["DUAL_DICE", "GRADIENT_DICE", "BEST_DICE"])
def test_every_variant_has_its_saddle_point_at_the_counted_visits(variant, ending):
    world = World(random_mdp(STATES, 2, ending), episodes=100, time_limit=5)
    pairs = world.state, world.action

    def objective(flat):
        ratio, q = flat[1:].reshape(2, *world.mdp.shape)
        v = jnp.sum(world.target * q, axis=1)
        fitted = ratio[pairs], q[pairs], v[world.next_state], v[world.start], flat[0]
        return duality.lagrangian(*fitted, world.reward, world.terminal, GAMMA, getattr(duality, variant))

    # The objective is quadratic, so one step of Newton's method reaches the saddle point.
    origin = np.zeros(1 + 2 * world.target.size)
    curvature = np.asarray(jax.jit(jax.hessian(objective))(origin))
    saddle = np.linalg.lstsq(curvature, -jax.jit(jax.grad(objective))(origin), rcond=1e-12)[0]
    ratio, _ = saddle[1:].reshape(2, *world.mdp.shape)
    np.testing.assert_allclose(ratio[pairs], world.counted_ratios(), atol=1e-7)
    of_ratio, of_q = np.diag(curvature)[1:].reshape(2, -1)
    assert (of_ratio <= 0).all() and (of_q >= 0).all()


def test_a_chain_that_ends_is_worth_its_geometric_sum():
    length = 5
    transition = np.repeat(np.eye(length + 1, k=1)[:, None], 2, axis=1)
    chain = TabularMDP(transition, np.ones(1), np.eye(length + 1)[0], np.arange(length + 1) == length)
    world = World(chain, episodes=30)
    log = world.log(world.fitted_ratios(), np.zeros(chain.shape))
    assert np.nanmean(log.ratio) == pytest.approx(1 - GAMMA**length)
    assert duality.dice(log, GAMMA) == pytest.approx((1 - GAMMA**length) / (1 - GAMMA))


@ENDINGS
def test_linear_ratios_give_the_value_of_lstd_q(ending):
    world = World(random_mdp(STATES, 2, ending), episodes=50)
    features = np.random.default_rng(1).normal(size=(*world.mdp.shape, 3))
    rows = world.state, world.action, world.reward, world.next_state, world.terminal
    system = linear.from_samples(features, *rows, world.target)
    start = np.einsum("sa,sad->sd", world.target, features)[world.start].mean(axis=0)
    ratio = system.features @ duality.linear_ratios(system, start, GAMMA)
    assert np.mean(ratio * world.reward) / (1 - GAMMA) == pytest.approx(start @ linear.lstd_q(system, GAMMA))


@ENDINGS
def test_drl_is_right_if_the_ratios_or_q_are(ending):
    mdp = random_mdp(STATES, 2, ending)
    world = World(mdp, episodes=20_000)
    truth = mdp.value(world.target, GAMMA)
    right_q = mdp.q_values(world.target, GAMMA)
    wrong_q = right_q + 3 * (world.target - 0.5)
    right_ratios = world.fitted_ratios()
    wrong_ratios = np.ones(mdp.shape)

    def is_within_sampling_error(ratios, q):
        _, low, high = intervals.t_interval(duality.drl.statistic(world.log(ratios, q), GAMMA), 0.999)
        assert high - low < 0.15 * truth
        return low < truth < high

    assert is_within_sampling_error(right_ratios, right_q)
    assert is_within_sampling_error(right_ratios, wrong_q)
    assert is_within_sampling_error(wrong_ratios, right_q)
    assert not is_within_sampling_error(wrong_ratios, wrong_q)


def test_the_interval_of_drl_covers_with_ratios_from_another_log():
    mdp = random_mdp(STATES, 2, ending=0.0)
    held = []
    for seed in range(100):
        world = World(mdp, episodes=100, seed=seed)
        ratios = World(mdp, episodes=100, seed=1000 + seed).fitted_ratios()
        log = world.log(ratios, mdp.q_values(world.target, GAMMA))
        _, low, high = intervals.t_interval(duality.drl.statistic(log, GAMMA))
        held.append(low < mdp.value(world.target, GAMMA) < high)
    assert 0.88 <= np.mean(held) < 1


def test_drl_names_what_it_lacks():
    log = duality.Log(np.ones((2, 3)), np.zeros((2, 3)), np.ones((2, 3)), np.array([3, 2]))
    assert duality.dice(log, GAMMA) == pytest.approx(1 / (1 - GAMMA))
    with pytest.raises(ValueError, match="q_hat"):
        duality.drl(log, GAMMA)
