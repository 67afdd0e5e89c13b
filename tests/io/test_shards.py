"""Any source becomes shards that hold the same rows, a piece at a time."""

import json

import h5py
import numpy as np
import pytest
from comparing import assert_same
from hypothesis import given
from hypothesis import strategies as st
from locations import STORED
from small_logs import EPISODES, numbered

import jaxrl_offline as jo
from jaxrl_offline._util import machine
from jaxrl_offline.io import shard_folder, sharded, sources
from jaxrl_offline.io.reading import Reading


@given(EPISODES, st.booleans(), st.integers(1, 12), st.data())
def test_shards_hold_whole_episodes_and_give_any_of_them(tmp_path_factory, episodes, successors, rows, draw):
    data = numbered(episodes, successors)
    cut = draw.draw(st.integers(0, len(episodes) - 1))
    pieces = [jo.data.select_episodes(data, own) for own in np.split(np.arange(len(episodes)), [cut]) if len(own)]
    shard_folder.write(pieces, folder := tmp_path_factory.mktemp("shards"), rows)
    assert_same(whole := jo.load_dataset(folder, resets="flags"), data)
    np.testing.assert_array_equal(whole.behavior_log_prob, data.behavior_log_prob)
    shards = sharded.open_dataset(folder)
    assert all(part.rows <= rows or part.episodes == 1 for part in shards.parts)
    chosen = sorted(draw.draw(st.sets(st.integers(0, len(episodes) - 1), min_size=1)))
    assert_same(shards.joined(shards.select(lambda x: np.isin(x, chosen))), jo.data.select_episodes(data, chosen))


def in_d4rls_layout(fields, path):
    with h5py.File(path := path / "log.hdf5", "w") as file:
        file.update(fields)
    return path


def with_clusters(fields, path):
    data = jo.load_dataset(fields)
    data = jo.Dataset(**vars(data) | {"episode_clusters": np.arange(len(data.episode_ends)) // 2})
    jo.save_dataset(data, path := path / "log.hdf5")
    return path


def with_frames(fields, path):
    frames = np.random.default_rng(0).integers(256, size=(2, 200, 6, 6, 3), dtype=np.uint8)
    frames[1, :-1] = np.where(np.arange(199)[:, None, None, None] % 10 < 9, frames[0, 1:], frames[1, :-1])
    for name, own in zip(("observations", "next_observations"), frames, strict=True):
        fields[name] = {"arm": fields[name], "camera": own}
    fields["timeouts"] = np.arange(200) % 10 == 9
    jo.save_dataset(jo.load_dataset(fields), path := path / "log.hdf5")
    return path


def as_minari(fields, path):
    pytest.importorskip("minari")
    jo.save_dataset(jo.load_dataset(with_clusters(fields, path)), path := path / "log-v0")
    return path


def as_robomimic(fields, path):
    with h5py.File(path := path / "log.hdf5", "w") as file:
        for i, rows in enumerate(np.arange(200).reshape(10, 20)):
            demo = {"obs/arm": fields["observations"][rows], **{x: fields[x][rows] for x in ("actions", "rewards")}}
            file.create_group(f"data/demo_{i}").update(demo)
    return path


def as_d3rlpy(fields, path):
    with h5py.File(path := path / "log.h5", "w") as file:
        file.update({"num_episodes": 10, "columns": ["observations", "actions", "rewards", "terminated"]})
        for i, rows in enumerate(np.arange(200).reshape(10, 20)):
            file.update({f"{x}_{i}": fields[x][rows] for x in ("observations", "actions", "rewards")})
            file[f"terminated_{i}"] = i % 2
    return path


@pytest.mark.parametrize("write", [in_d4rls_layout, with_clusters, with_frames, as_minari, as_robomimic, as_d3rlpy])
def test_a_source_that_does_not_fit_is_converted_in_pieces(write, fields, tmp_path, monkeypatch, cli):
    source = write(fields, tmp_path)
    data = jo.load_dataset(source)
    most = 12_000 if data.images else 1500
    assert len(list(sources.read_in_pieces(source, Reading(), most))) > 1
    with monkeypatch.context() as patch:
        patch.setattr(sharded, "BYTES_AT_ONCE", most)
        patch.setattr(machine, "memory", lambda: 4 * most)
        assert "data convert --shard-rows" in cli.error("data", "inspect", source)
        summary = cli.json("data", "convert", source, tmp_path / "shards", "--shard-rows", 70)
    assert_same(found := jo.load_dataset(tmp_path / "shards"), data)
    np.testing.assert_equal(found.episode_clusters, data.episode_clusters)
    assert found.layout == data.layout
    for name, value in cli.json("data", "inspect", source).items():
        if name not in ("source", "notes", "unflagged_jumps", "first_jump_row"):
            assert summary[name] == (pytest.approx(value) if name in ("length", "return", "reward") else value)


def test_a_table_keeps_its_columns_and_labels(tmp_path, cli):
    rows = (f"{i // 4},{i % 7},{'ab'[i % 2]},{'wait' if i < 30 else 'call'},{i % 3},0\n" for i in range(40))
    (tmp_path / "log.csv").write_text("episode,obs_x,obs_kind,action,reward,terminal\n" + "".join(rows))
    cli("data", "convert", tmp_path / "log.csv", tmp_path / "shards", "--shard-rows", 10)
    data, found = (jo.load_dataset(tmp_path / name) for name in ("log.csv", "shards"))
    assert_same(found, data)
    assert found.schema == data.schema


def test_a_missing_or_cut_shard_is_named(data_file, tmp_path, cli):
    cli("data", "convert", data_file, folder := tmp_path / "shards", "--shard-rows", 60)
    file = folder / "shard-00002/rewards.npy"
    file.write_bytes(file.read_bytes()[:-4])
    assert f"{file} has" in cli.error("data", "inspect", folder)
    (folder / "shard-00001").rename(tmp_path / "elsewhere")
    assert f"{folder / 'shard-00001'} is missing" in cli.error("data", "inspect", folder)
    index = json.loads((folder / "shards.json").read_text())
    index["shards"][0]["bytes"]["../../secret"] = 1
    (folder / "shards.json").write_text(json.dumps(index))
    assert "is no array of a shard" in cli.error("data", "inspect", folder)
    (folder / "shards.json").write_text(json.dumps(index | {"format_version": 99}))
    assert "newer" in cli.error("data", "inspect", folder)


def test_only_shards_are_replaced_and_only_when_asked(data_file, tmp_path, cli):
    folder = tmp_path / "shards"
    command = "data", "convert", data_file, folder, "--shard-rows"
    cli(*command, 60)
    assert "--overwrite" in cli.error(*command, 100)
    assert cli.json(*command, 100, "--overwrite")["shards"] == len(list(folder.glob("shard-*"))) == 2
    assert "the source itself" in cli.error("data", "convert", folder, folder, "--shard-rows", 50, "--overwrite")
    np.save(mine := folder / "shard-00001/mine.npy", 1)
    assert "it holds shard-00001/mine.npy" in cli.error(*command, 60, "--overwrite")
    mine.unlink()
    (folder / "notes.txt").write_text("mine")
    assert "it holds notes.txt" in cli.error(*command, 60, "--overwrite")


def test_ogbenchs_large_logs_are_read_as_they_are(tmp_path, cli):
    pytest.importorskip("ogbench")
    for number, name in enumerate(["000", "001", "002", "000-val"]):
        positions = np.float32(100 * number + np.arange(20)[:, None] + [0, 0])
        arrays = {"observations": positions, "actions": 0 * positions, "terminals": np.arange(20) % 10 == 9}
        np.savez_compressed(tmp_path / f"pointmaze-medium-navigate-v0-{name}.npz", **arrays)
    data = jo.load_dataset(tmp_path)
    assert data.env == "ogbench:pointmaze-medium-navigate-v0"
    assert data.steps.observation[data.episode_starts, 0].tolist() == [0, 10, 100, 110, 200, 210]
    (tmp_path / "pointmaze-medium-navigate-v0-001.npz").unlink()
    assert "v0-001.npz is missing" in cli.error("data", "inspect", tmp_path)


def test_stored_shards_of_each_version_open():
    for version in range(1, shard_folder.FORMAT_VERSION + 1):
        assert_same(jo.load_dataset(STORED / f"shards-v{version}"), jo.load_dataset(STORED / "dataset-v1.hdf5"))
