"""Windows deal out a log evenly, whatever its order."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_logs import SEEDS, numbered

import jaxrl_offline as jo
from jaxrl_offline.data.shards import Shard, Shards
from jaxrl_offline.data.windows import Windows, default_rows, episode_sizes


def windows_of(data, rows, unseen=(), is_seekable=True):
    sizes = episode_sizes(data) * ~np.isin(np.arange(len(data.episode_ends)), unseen)
    halves = np.array_split(np.arange(len(sizes)), 2)
    pieces = [jo.data.select_episodes(data, own) for own in halves]
    parts = (Shards.of(x).parts[0] if is_seekable else Shard.read_whole(len(x), lambda x=x: x) for x in pieces)
    return Windows(Shards("log", tuple(parts), 20), [sizes[own] for own in halves], rows)


def episodes_in(window):
    return (window.steps.observation[window.episode_starts, 0] // 100).astype(int).tolist()


@given(
    st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=4, max_size=60),
    st.integers(24, 90),
    SEEDS,
    st.booleans(),
)
def test_an_epoch_has_each_training_episode_once_in_windows_of_one_shape(episodes, rows, seed, is_seekable):
    windows = windows_of(numbered(episodes, stored_successors=True), rows, [1], is_seekable)
    for epoch in 0, 1:
        found = [windows.read(seed, epoch * windows.count + i) for i in range(windows.count)]
        assert sorted(x for own in found for x in episodes_in(own)) == [0, *range(2, len(episodes))]
        assert max(len(own.steps.observations) for own in found) <= windows.capacity <= 1.5 * rows
        assert max(len(own.episode_ends) for own in found) <= windows.episode_capacity


def test_each_window_spans_a_sorted_log_and_seeds_and_epochs_differ():
    windows = windows_of(numbered([(4, True)] * 1000, stored_successors=False), rows=400)
    found = [episodes_in(windows.read(seed, number)) for seed in (0, 1) for number in range(20)]
    assert len(set(map(tuple, found))) == 40
    for episodes in found:
        assert np.bincount(np.array(episodes) // 100).tolist() == [10] * 10


def test_a_window_must_have_room_for_a_few_episodes():
    with pytest.raises(jo.InputError, match="needs --rows-in-memory 40 or more"):
        windows_of(numbered([(10, True)] * 10, stored_successors=False), rows=39)


@pytest.mark.parametrize(
    ("row_bytes", "length", "memory", "is_seekable", "rows"),
    [
        (512, 1000, 2**36, True, 262_144),
        (100, 1000, 2**36, True, 1_000_000),
        (8192, 1000, 2**36, True, 256_000),
        (8192, 1000, 2**30, True, 8192),
        (8192, 5000, 2**30, True, 20_000),
        (512, 1000, 2**36, False, 1_000_000),
    ],
)
def test_the_usual_window_has_the_size_that_the_docs_give(row_bytes, length, memory, is_seekable, rows):
    shards = Shards("log", (Shard(2 * length, None, 3 if is_seekable else None),), row_bytes)
    assert default_rows(shards, [np.array([length, 0, length])], memory) == rows


def test_a_window_of_many_shards_opens_few_of_them_and_still_spans_the_log():
    data = numbered([(4, True)] * 2000, stored_successors=False)
    parts = np.split(np.arange(2000), 250)
    shards = Shards("log", tuple(Shards.of(jo.data.select_episodes(data, own)).parts[0] for own in parts), 20)
    windows = Windows(shards, [episode_sizes(data)[own] for own in parts], rows=1024)
    for number in range(windows.count):
        episodes = np.array(episodes_in(windows.read(0, number)))
        assert len(np.unique(episodes // 8)) <= 64
        assert np.bincount(episodes // 500) / len(episodes) == pytest.approx([0.25] * 4, abs=0.04)
