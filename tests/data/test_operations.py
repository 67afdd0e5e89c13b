"""Datasets made from datasets, and knowing a dataset's rows again."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrl_offline as jo
from jaxrl_offline.data import best_episodes, join, select_episodes, split, subsample
from jaxrl_offline.envs.tabular import random_mdp
from jaxrl_offline.runs.leakage.overlap import RowFingerprint

LENGTHS = st.lists(st.integers(1, 5), min_size=10, max_size=20)


def numbered(lengths):
    """Each row holds its episode's number and its time, and episode i earns i."""
    episode = np.repeat(np.arange(len(lengths)), lengths)
    time = np.concatenate([np.arange(length) for length in lengths])
    last = time == np.array(lengths)[episode] - 1
    fields = np.column_stack([episode, time]), time / 10, last * episode, last & (episode % 2 == 0), last
    return jo.Dataset.from_arrays(*fields, action_log_probs=-1.0 * episode, source="log.npz")


def episodes_of(data, lengths):
    """Their numbers, if each is whole."""
    numbers = data.steps.observation[data.episode_starts, 0].astype(int).tolist()
    assert data.steps.observation.tolist() == [[i, time] for i in numbers for time in range(lengths[i])]
    assert data.behavior_log_prob.tolist() == (-data.steps.observation[:, 0]).tolist()
    assert data.episode_lengths.tolist() == [lengths[i] for i in numbers]
    return numbers


@given(LENGTHS, st.integers(0, 9))
def test_episodes_stay_whole(lengths, seed):
    data = numbered(lengths)
    every = list(range(len(lengths)))
    count = round(0.3 * len(lengths))
    training, held_out = split(data, 0.3, seed=seed)
    assert sorted(episodes_of(join(training, held_out), lengths)) == every and len(held_out.episode_ends) == count
    assert episodes_of(best_episodes(data, 0.3), lengths) == every[-count:]
    assert set(episodes_of(subsample(data, 0.3, seed), lengths)) < set(episodes_of(subsample(data, 0.6, seed), lengths))
    backwards = dataclasses.replace(data, episode_times=-np.array(every))
    assert episodes_of(split(backwards, 0.3, "time")[1], lengths) == every[:count]

    users = dataclasses.replace(data, episode_clusters=np.array(every) // 3)
    training, held_out = split(users, 0.3, seed=seed)
    assert not set(training.episode_clusters) & set(held_out.episode_clusters)


def test_convert_joins_and_splits_under_readable_names(cli, tmp_path):
    jo.save_dataset(numbered([2] * 10), log := tmp_path / "log.npz")
    parts = "--holdout", 0.25, "--holdout-out", tmp_path / "test.npz"
    cli("data", "convert", log, tmp_path / "train.npz", "--join", log, *parts)
    assert [len(jo.load_dataset(tmp_path / name).episode_ends) for name in ("train.npz", "test.npz")] == [15, 5]
    jo.train("bc", best_episodes(jo.load_dataset(log), 0.1), tmp_path / "run", {"hidden": (2,)}, steps=1)
    assert "log [best 10%]" in cli("table", tmp_path / "run").out


def test_unlike_datasets_do_not_join(fields):
    with pytest.raises(jo.InputError, match="observations have size 3, against 2"):
        join(numbered([2]), jo.load_dataset(fields))


def reordered(data, rng):
    return join(*(select_episodes(data, part) for part in np.array_split(rng.permutation(len(data.episode_ends)), 50)))


@pytest.mark.parametrize("world", ["continuous", "tabular"])
def test_rows_are_known_again_and_fresh_ones_are_not(world):
    rng = np.random.default_rng(0)

    def draw(seed):
        if world == "tabular":
            mdp = random_mdp(states=5, actions=3, ending=0.15)
            return mdp.simulate(np.full(mdp.shape, 1 / 3), 1000, seed=seed)
        x = np.random.default_rng(seed).normal(size=(30_000, 4))
        return jo.Dataset.from_arrays(x[:, :2], x[:, 2], x[:, 3], np.arange(30_000) % 30 == 29)

    seen = draw(0)
    trace = RowFingerprint.of(seen)
    rounded = dataclasses.replace(seen, steps=seen.steps.replace(observations=seen.steps.observations.round(6)))
    for copy in rounded, reordered(seen, rng), select_episodes(seen, np.arange(100)), join(draw(1), seen):
        assert trace.overlaps(RowFingerprint.of(copy))
    assert not any(trace.overlaps(RowFingerprint.of(draw(seed))) for seed in range(1, 11))
