"""One Hopper sample reads the same in every format, and a damaged copy is refused."""

import hashlib
import importlib.util
import os
import shutil

import h5py
import numpy as np
import pytest

import jaxrl_offline as jo

pytest.importorskip("minari")
pytestmark = [pytest.mark.usefixtures("tfds_stays_here"), pytest.mark.filterwarnings("ignore::UserWarning:minari")]
SAMPLES = {
    "source.hdf5": 115,
    "minari/hopper-hdf5-v0": 115,
    "minari/hopper-arrow-v0": 115,
    "d3rlpy.h5": 114,
    "rlds_array_record": 114,
    "rlds_tfrecord/hopper_sample/1.0.0": 114,
}


def digests(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_gives_the_same_hopper_transitions(samples, name):
    if "tfrecord" in name and not importlib.util.find_spec("tensorflow"):
        with pytest.raises(jo.InputError, match=r"jaxrl-offline\[tf\]"):
            jo.load_dataset(samples / name)
        return
    before, data = digests(samples), jo.load_dataset(samples / name)
    with h5py.File(samples / "source.hdf5") as file:
        source = {field: file[field][()] for field in file if isinstance(file[field], h5py.Dataset)}
    assert len(data) == SAMPLES[name] and digests(samples) == before
    for ours, field in zip(data.steps.as_transitions()[:3], ("observations", "actions", "rewards"), strict=True):
        np.testing.assert_array_equal(ours, source[field])
    np.testing.assert_array_equal(data.steps.terminal, source["terminals"])
    np.testing.assert_array_equal(data.episode_ends - 1, np.flatnonzero(source["terminals"] | source["timeouts"]))
    bootstrapped = data.usable & ~data.steps.terminal
    np.testing.assert_array_equal(data.steps.next_observation[bootstrapped], source["next_observations"][bootstrapped])


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("minari/hopper-hdf5-v0", "*.hdf5"),
        ("minari/hopper-hdf5-v0", "metadata.json"),
        ("minari/hopper-arrow-v0", "*.arrow"),
        ("rlds_array_record", "*.array_record*"),
        ("rlds_array_record", "features.json"),
    ],
)
def test_a_truncated_part_gets_one_line(samples, tmp_path, name, pattern):
    shutil.copytree(samples / name, tmp_path / "cut", copy_function=shutil.copyfile)
    part = min((tmp_path / "cut").rglob(pattern))
    os.truncate(part, part.stat().st_size // 2)
    with pytest.raises(jo.InputError, match="cut") as error:
        jo.load_dataset(tmp_path / "cut")
    assert "\n" not in str(error.value)


def test_a_d3rlpy_episode_with_a_missing_field_is_named(samples, tmp_path):
    shutil.copyfile(samples / "d3rlpy.h5", tmp_path / "dump.h5")
    with h5py.File(tmp_path / "dump.h5", "r+") as file:
        del file["rewards_1"]
    with pytest.raises(jo.InputError, match="episode 1 has no rewards"):
        jo.load_dataset(tmp_path / "dump.h5")


def test_d3rlpys_whole_floats_say_how_they_were_read(samples, tmp_path):
    with h5py.File(shutil.copyfile(samples / "d3rlpy.h5", tmp_path / "a.h5"), "r+") as file:
        for i in range(3):
            file[f"actions_{i}"][...] = 1
    assert "read as continuous" in jo.load_dataset(tmp_path / "a.h5").notes[0]
