"""Observations are stored once, and images keep their dtype from the arrays to a batch."""

import dataclasses
import hashlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrl_offline as jo
from jaxrl_offline.agents import Replay, Spec
from jaxrl_offline.data import samplers
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.data.steps import Steps, Transitions, rows_outside
from jaxrl_offline.io import d4rl


def random_rows(seed, rows):
    """Each successor is the next row, the row itself or something else. Zeros have either sign."""
    rng = np.random.default_rng(seed)
    observation, other = rng.choice(np.float32([-0.0, 0.0, 1.0]), (2, rows, 2))
    following = np.choose(rng.integers(3, size=(rows, 1)), [np.roll(observation, -1, axis=0), observation, other])
    return Transitions(observation, *np.float32(rng.random((2, rows))), following, rng.random(rows) < 0.2)


def as_bytes(rows):
    return [field.tobytes() for field in rows]


@given(st.integers(0, 999), st.integers(1, 12), st.integers(1, 12))
def test_storing_selecting_and_joining_keep_every_bit(seed, count, other_count):
    rows, others = random_rows(seed, count), random_rows(seed + 1, other_count)
    steps = Steps.of(rows)
    assert as_bytes(steps.as_transitions()) == as_bytes(rows)

    mask = np.random.default_rng(seed).random(count) < 0.6
    assert as_bytes(steps.select(mask).as_transitions()) == as_bytes(field[mask] for field in rows)

    joined = Steps.concatenate([steps, Steps.of(others)]).as_transitions()
    assert as_bytes(joined) == as_bytes(map(np.concatenate, zip(rows, others, strict=True)))


def test_only_an_episodes_last_successor_takes_a_row_of_its_own():
    path = np.float32(np.random.default_rng(0).normal(size=(5, 41, 3)))
    own, following = path[:, :-1].reshape(-1, 3), path[:, 1:].reshape(-1, 3)
    data = jo.Dataset.from_arrays(own, np.ones(200), np.ones(200), np.zeros(200), next_observations=following)
    assert data.steps.observations.shape == (205, 3) and len(data.episode_ends) == 5
    assert jo.data.select_episodes(data, [1, 3]).steps.observations.shape == (82, 3)


def test_the_fingerprint_hashes_whole_transitions(fields):
    data = jo.load_dataset({name: x for name, x in fields.items() if name != "next_observations"})
    kept = ~fields["timeouts"]
    following = np.where(fields["terminals"][:, None], fields["observations"], fields["next_observations"])
    columns = fields["observations"], fields["actions"], fields["rewards"], following, fields["terminals"]
    expected = hashlib.sha256()
    for array in *(column[kept] for column in columns), np.flatnonzero(fields["terminals"] | ~kept) + 1:
        expected.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    assert data.fingerprint == expected.hexdigest()


FRAMES = np.broadcast_to(np.arange(30, dtype=np.uint8)[:, None, None, None], (30, 6, 5, 3)).copy()


def filmed(observations, **others):
    return jo.Dataset.from_arrays(observations, np.ones(30), np.arange(30.0), np.arange(30) % 10 == 9, **others)


def test_frames_stay_bytes_and_are_not_copied():
    data = filmed(FRAMES)
    assert data.steps.observations is FRAMES
    replay = Replay.create(data, Scaler.fit(data))
    batch = jax.jit(lambda replay: samplers.n_step(jax.random.key(0), replay, 64, 3, 0.5))(replay)
    assert (batch.observation.dtype, batch.observation.shape) == (jnp.uint8, (64, 6, 5, 3))
    np.testing.assert_array_equal(batch.observation[:, 0, 0, 0], batch.row)
    np.testing.assert_array_equal(
        batch.next_observation[:, 0, 0, 0], np.minimum(batch.row + 3, batch.row // 10 * 10 + 9)
    )


def test_a_dict_has_its_images_beside_one_standardised_vector():
    parts = {"speed": 5 + 2 * np.arange(30.0), "camera": {"left": FRAMES}, "goal": np.zeros((30, 2), int)}
    data = jo.data.join(filmed(parts), jo.data.best_episodes(filmed(parts), 0.3))
    scaler = Scaler.fit(data)
    batch = Replay.create(data, scaler).take(jnp.arange(40))
    assert batch.observation["camera/left"][:, 0, 0, 0].tolist() == [*range(30), *range(20, 30)]
    speed = batch.observation["features"][:, 2]
    assert (speed.mean(), speed.std()) == pytest.approx((0, 1), abs=1e-5)

    spec = Spec(scaler.shapes(data), 1)
    assert spec.observation == {"camera/left": (6, 5, 3), "features": (3,)}
    assert hash(spec) == hash(dataclasses.replace(spec))
    with pytest.raises(jo.InputError, match="vectors"):
        jo.agents.awr.make(jo.agents.awr.Config(), spec)


def test_a_changed_pixel_changes_the_fingerprint():
    changed = FRAMES.copy()
    changed[17, 2, 2, 2] += 1
    assert filmed(FRAMES.copy()).fingerprint == filmed(FRAMES).fingerprint != filmed(changed).fingerprint


def test_what_cannot_take_images_says_so(tmp_path):
    data = filmed({"camera": FRAMES, "speed": np.arange(30)})
    for use in (
        lambda: jo.train("tree", data, tmp_path / "run"),
        lambda: jo.improve(data, tmp_path / "run"),
        lambda: jo.dynamics.fit(data),
        lambda: jo.ope.rank_policies({"rule": np.ones(30)}, data),
    ):
        with pytest.raises(jo.InputError, match=r"observations/camera has images of shape \(6, 5, 3\)"):
            use()
    assert not list(tmp_path.iterdir())
    with pytest.raises(jo.InputError, match="next_observations has shape"):
        filmed(FRAMES, next_observations=FRAMES[:, 1:])


@given(st.lists(st.integers(0, 30)), st.lists(st.integers(0, 30)))
def test_rows_outside_is_the_difference_of_sets(rows, others):
    assert rows_outside(np.array(rows, int), np.array(others, int)).tolist() == sorted(set(rows) - set(others))


@given(st.integers(0, 2**16), st.integers(1, 25))
def test_vectors_that_are_stored_once_come_back_with_the_same_successors(seed, count):
    rows = random_rows(seed, count)
    fields = rows.observation, rows.action, rows.reward, rows.terminal, np.zeros(count), rows.next_observation
    data = jo.Dataset.from_arrays(*fields, resets="flags")
    read = d4rl.from_mapping(d4rl.to_mapping(data, once=True), "log")
    assert read.steps.next_observation.tobytes() == rows.next_observation.tobytes()
    assert read.fingerprint == data.fingerprint
