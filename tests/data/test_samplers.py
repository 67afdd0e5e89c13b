"""Each sampler against a plain loop over ragged episodes."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrl_offline as jo
from jaxrl_offline.agents import Replay, cql
from jaxrl_offline.data import Box, samplers
from jaxrl_offline.data.scaling import Scaler

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def test_replay_maps_every_row_once_across_blocks():
    rows = np.arange(5000.0)
    data = jo.Dataset.from_arrays(rows, rows, rows, rows == 4999)
    replay = Replay.create(data, Scaler.fit(data, Box.of(0, 5000)))
    np.testing.assert_array_equal(replay.map(lambda batch: batch.reward), rows)
    wanted = np.random.default_rng(0).random((4, len(rows))) < np.array([[0], [0.1], [0.5], [1]])
    found = jax.vmap(lambda marks: replay.map_where(marks, lambda batch: batch.reward + 1))(wanted)
    np.testing.assert_array_equal(found, wanted * (rows + 1))


ROWS = 24
KEY = jax.random.key(0)
# One number of rows, so that JAX compiles little. Each row goes on, ends its episode, or is cut off.
ENDINGS = st.lists(st.sampled_from("....TC"), min_size=ROWS, max_size=ROWS)
DISCOUNTS = st.sampled_from([0.0, 0.5, 0.9, 1.0])


def logged(endings, successors=True, first=0):
    """A row's observation is its number, and its successor's is a half more."""
    number = first + np.arange(len(endings), dtype=float)
    marks = np.array(list(endings))
    following = number + 0.5 if successors else None
    data = jo.Dataset.from_arrays(number, np.sin(number), np.cos(number), marks == "T", marks == "C", following)
    return Replay.create(data, Scaler.fit(data, None, False))


def rest_of_episode(endings, row):
    rows = [row]
    while endings[rows[-1]] == "." and rows[-1] + 1 < len(endings):
        rows.append(rows[-1] + 1)
    return rows


def as_one(endings, rows, discount):
    """The rewards' sum, the last successor and its discount."""
    total = sum(discount**k * np.cos(row) for k, row in enumerate(rows))
    return total, rows[-1] + 0.5, 0 if endings[rows[-1]] == "T" else discount ** len(rows)


@given(ENDINGS, st.sampled_from([1, 4]), DISCOUNTS)
def test_n_step(endings, n, discount):
    batch = jax.device_get(samplers.n_step(KEY, logged(endings), 64, n, discount))
    for i, row in enumerate(batch.row):
        rows = rest_of_episode(endings, row)[:n]
        found = batch.reward[i], batch.next_observation[i, 0], batch.discount[i]
        assert found == pytest.approx(as_one(endings, rows, discount), abs=1e-5)
        assert batch.observation[i, 0] == row


@given(ENDINGS)
def test_windows(endings):
    batch = jax.device_get(samplers.windows(KEY, logged(endings), 64, 5))
    for observation, valid, time in zip(batch.steps.observation[..., 0], batch.valid, batch.time, strict=True):
        rows = rest_of_episode(endings, int(observation[0]))[:5]
        began = min(row for row in range(ROWS) if rows[0] in rest_of_episode(endings, row))
        assert observation.tolist() == rows + rows[-1:] * (5 - len(rows))
        assert time[valid].tolist() == [row - began for row in rows]


@pytest.mark.parametrize("discount", [0.5, 0.99, 1.0])
def test_returns_to_go(discount):
    endings = "T..C" + "." * 300 + "TC" + "." * 130
    batch = jax.device_get(samplers.returns_to_go(KEY, logged(endings), 4000, discount))
    assert len(set(batch.transition.row)) == len(endings)
    for row, i in zip(*np.unique(batch.transition.row, return_index=True), strict=True):
        found = batch.value[i], batch.final_observation[i, 0], batch.discount[i]
        assert found == pytest.approx(as_one(endings, rest_of_episode(endings, row), discount), abs=1e-4)


def test_an_episode_cut_off_with_no_successor_bootstraps_from_its_last_row():
    batch = samplers.n_step_at(logged("..CC.T", successors=False), np.arange(4), 3, 0.5)
    assert batch.observation[:, 0].tolist() == [0, 1, 4, 5]
    assert batch.next_observation[:2, 0].tolist() == [2, 2]
    assert batch.discount.tolist() == [0.25, 0.5, 0, 0]


def test_a_mixture_keeps_its_shares_even_if_they_are_traced():
    replays = [logged("..T"), logged("....C", first=100)]
    draw = jax.jit(lambda share: samplers.mixture(KEY, replays, 40, [1 - share, share]))
    for share in 0.0, 0.25, 1.0:
        batch = draw(share)
        assert np.sum(batch.observation >= 100) == 40 * share
        np.testing.assert_allclose(batch.reward, np.cos(batch.observation[:, 0]), atol=1e-6)


def test_rows_follow_their_episodes_weights():
    rows = samplers.rows_of_episodes(KEY, logged(".T..TT"), 20_000, np.array([1.0, 0, 2]))
    np.testing.assert_allclose(np.bincount(rows) / 20_000, [0.25, 0.25, 0, 0, 0, 0.5], atol=0.01)


def two_episodes():
    """Rewards 1 to 4 and a terminal, then 5 to 8 and a timeout. A row's action is a tenth of its reward."""
    reward = np.arange(1.0, 9)
    data = jo.Dataset.from_arrays(reward, reward / 10, reward, reward == 4, reward == 8, reward + 1, resets="flags")
    return Replay.create(data, Scaler.fit(data, standardize=False))


def test_a_chunk_sees_a_terminal_reward_in_any_slot_and_has_no_weight_past_a_timeout():
    chunks = jax.device_get(
        jax.jit(samplers.chunks, static_argnums=(2, 3))(jax.random.key(0), two_episodes(), 800, 3, 0.5)
    )
    first = chunks.observation[:, 0]
    expected = {1: (2.75, 0.125, 1), 2: (4.5, 0, 1), 3: (5, 0, 1), 4: (4, 0, 1), 6: (11.5, 0.125, 1), 7: (11, 0.25, 0)}
    for start, values in expected.items():
        found = np.column_stack([chunks.reward, chunks.discount, chunks.weight])[first == start]
        np.testing.assert_allclose(found, [values] * len(found), atol=1e-6)
    np.testing.assert_allclose(chunks.action[first == 2] - [0.2, 0.3, 0.4], 0, atol=1e-6)
    assert chunks.action[first == 4].std(axis=0) == pytest.approx([0, 3**-0.5, 3**-0.5], abs=0.1)


def test_first_rows_and_cal_qls_floor():
    replay = two_episodes()
    assert set(samplers.first_rows(jax.random.key(0), replay, 50).tolist()) == {0, 4}
    # The second episode goes on at its mean of 6.5, which is worth 13.
    expected = [3 + 4 / 2, 4, 7 + 8 / 2 + 13 / 4, 8 + 13 / 2]
    np.testing.assert_allclose(cql.logged_value(replay, np.array([2, 3, 6, 7]), 0.5, 4), expected, rtol=1e-6)


def test_every_sampler_of_transitions_gives_the_same_batch_for_one_step():
    replay = logged(".T.C")._replace(discount=0.9)
    single = samplers.uniform(KEY, replay, 32)
    assert set(single.discount.tolist()) == {0, np.float32(0.9)} and (single.weight == 1).all()
    for batch in samplers.n_step(KEY, replay, 32, 1, 0.9), samplers.chunks(KEY, replay, 32, 1, 0.9):
        jax.tree.map(np.testing.assert_allclose, batch._replace(action_weight=None), single)
