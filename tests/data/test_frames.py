"""Images as users store them become one form, or are refused, and are held once."""

import hypothesis
import jax
import numpy as np
import pytest
from hypothesis import strategies as st

import jaxrl_offline as jo
from jaxrl_offline.data import frames
from jaxrl_offline.data.replay import Replay
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.runs.leakage.fingerprints import TrainingFingerprint
from jaxrl_offline.runs.leakage.overlap import Identity

FORMS = {
    "channels first": lambda x: np.moveaxis(x, -1, -3),
    "integers": lambda x: x.astype(np.int64),
    "whole floats": lambda x: x.astype(np.float32),
    "shares": lambda x: x / 255,
    "half precision, channels first": lambda x: np.moveaxis(x / 255, -1, -3).astype(np.float16),
    "lists": lambda x: x.tolist(),
}


def logged(images, length=10, **others):
    rows = np.arange(len(images))
    return jo.Dataset.from_arrays(images, rows % 3, 1.0 * (rows % 7), 0 * rows, rows % length == length - 1, **others)


@hypothesis.given(st.integers(5, 20), st.integers(5, 20), st.sampled_from([1, 3, 4]), st.sampled_from(sorted(FORMS)))
def test_every_form_gives_the_same_frames_in_a_log_and_when_acting(height, width, channels, form):
    images = np.random.default_rng(0).integers(256, size=(20, height, width, channels), dtype=np.uint8)
    given = FORMS[form](images)
    np.testing.assert_array_equal(logged(given).steps.observation, images, strict=True)
    np.testing.assert_array_equal(frames.matched(given, images.shape[1:], "x"), images, strict=True)
    traced = jax.jit(lambda x: frames.matched(x, images.shape[1:], "x"))(np.asarray(given))
    np.testing.assert_allclose(traced, images, atol=0.1)


def test_floats_that_could_be_dark_or_white_are_refused_if_the_log_has_dark_frames(tmp_path):
    images = np.zeros((30, 8, 8, 1), np.float32)
    images[:, :4] = np.tile([0, 1, 200], 10)[:, None, None, None]
    [run] = jo.train("bc", logged(images), tmp_path, hidden=(4,), batch_size=4, steps=1)
    policy = jo.load_policy(run.path)
    assert policy.probs(images[:3])[1] == pytest.approx(policy.probs(np.uint8(images[1])), abs=1e-6)
    for ask in policy.probs, jax.jit(policy.probs):
        with pytest.raises(jo.InputError, match="dark or white"):
            ask(images[1])
    assert not frames.has_dark(np.uint8(images[2::3]))


def test_grey_frames_gain_a_channel_and_a_grid_keeps_its_many(rng):
    assert logged(rng.integers(256, size=(20, 9, 12))).images == (("", (9, 12, 1)),)
    assert logged(np.zeros((20, 7, 7, 20), bool)).images == (("", (7, 7, 20)),)
    assert logged(np.zeros((20, 6, 10, 10), bool)).images == (("", (10, 10, 6)),)


@pytest.mark.parametrize(
    ("shape", "scale", "shift", "message"),
    [
        ((16, 16, 3), 2, -1, r"row 0: -0\.\d+ is not the value of a pixel"),
        ((16, 16), 1000, 0, "is not the value of a pixel"),
        ((16, 16), 5, 0, "fractions up to 4.9"),
        ((6, 4), 1, 0, "flatten measurements"),
        ((4, 16, 16, 3), 1, 0, "--frame-stack"),
        ((17, 1), 1, 0, "neither a vector nor an image"),
        ((16, 16), np.nan, 0, "row 0: nan"),
    ],
)
def test_what_is_no_image_is_refused(shape, scale, shift, message, rng):
    with pytest.raises(jo.InputError, match=message):
        logged(scale * rng.random((20, *shape)) + shift)


def test_the_peak_tells_photos_from_codes_and_from_bits(rng):
    photos = rng.integers(200, size=(20, 5, 5, 1), dtype=np.uint8)
    assert [frames.peak_of(x) for x in (photos, photos % 11, photos % 2, photos % 2 * 255, 0 * photos)] == [
        255,
        10,
        1,
        1,
        1,
    ]
    with pytest.raises(jo.InputError, match="reached only 10"):
        frames.matched(photos, (5, 5, 1), "x", peak=10)


def test_a_selection_shares_the_frames_with_its_log_and_with_a_cpu(rng):
    images = rng.integers(256, size=(60, 8, 8, 3))
    data = logged(images)
    training, held_out = jo.data.split(data, 0.5)
    replay = Replay.create(training, Scaler.fit(training))
    if jax.default_backend() == "cpu":
        assert replay.steps.observations.frames.unsafe_buffer_pointer() == data.steps.observations.ctypes.data

    batch = replay.take(np.arange(len(training)))
    places = [np.flatnonzero((images == frame).all(axis=(1, 2, 3)))[0] for frame in batch.observation]
    np.testing.assert_array_equal(batch.next_observation, images[np.add(places, 1)])
    np.testing.assert_array_equal(batch.reward, np.mod(places, 7))
    assert not any((held_out.steps.observation == images[place]).all(axis=(1, 2, 3)).any() for place in places)


def test_training_frames_are_recognised_after_noise_and_others_are_not(rng):
    images, others = rng.integers(5, 250, size=(2, 400, 8, 8, 1))
    data = logged(images)
    fingerprint = TrainingFingerprint.of(data, np.arange(40) >= 30)
    assert fingerprint.is_in(Identity(jo.data.select_episodes(data, [3, 4, 17])))
    assert fingerprint.is_in(Identity(logged(images[100:300] + rng.integers(-2, 3, size=(200, 8, 8, 1)))))
    assert not fingerprint.is_in(Identity(jo.data.select_episodes(data, np.arange(30, 40))))
    assert not fingerprint.is_in(Identity(logged(others, length=8)))
