"""Training on a log of which the device holds only a window."""

import dataclasses
import shutil

import jax
import numpy as np
import pytest
from comparing import assert_close, contents
from small_logs import numbered

import jaxrl_offline as jo
from jaxrl_offline._util import machine
from jaxrl_offline.data import clusters, samplers, shards
from jaxrl_offline.io import shard_folder, sharded
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.runs.leakage.fingerprints import TrainingFingerprint
from jaxrl_offline.runs.leakage.overlap import Identity
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.problem import Problem

SMALL = {"hidden": (8,), "batch_size": 16, "env": "none"}


@pytest.fixture(scope="module")
def log():
    """400 episodes of 64 steps, sorted by their actions, which are also their rewards."""
    rng = np.random.default_rng(0)
    action = np.linspace(-1, 1, 25_600) + rng.uniform(-0.1, 0.1, 25_600)
    observation = rng.normal([5, 0], [1, 3], (25_600, 2))
    return jo.Dataset.from_arrays(observation, action, action, np.arange(25_600) % 64 == 63)


@pytest.fixture(scope="module")
def folder(log, tmp_path_factory):
    shard_folder.write([log], folder := tmp_path_factory.mktemp("log") / "shards", 3200)
    return folder


def test_one_pass_gives_what_the_whole_log_does(log, folder, monkeypatch):
    options = Options(holdout=0.25, rows_in_memory=1000)
    problem = Problem.create(sharded.open_dataset(folder), options)
    assert problem.held_out.mean() == pytest.approx(0.25, abs=0.07)
    seen = jo.data.select_episodes(log, ~problem.held_out)
    whole = Problem.create(seen, Options())
    assert problem.spec == whole.spec
    assert_close(problem.scaler, whole.scaler)
    ours, expected = problem.training_fingerprint, TrainingFingerprint.of(log, problem.held_out)
    np.testing.assert_equal([x.rows for x in ours.row_fingerprints], [x.rows for x in expected.row_fingerprints])
    for name in "held_out", "held_out_hashes", "held_out_without_rewards", "digest":
        np.testing.assert_array_equal(getattr(ours, name), getattr(expected, name))

    monkeypatch.setattr(shards, "_SAMPLE_ROWS", 3000)
    sampled = Problem.create(sharded.open_dataset(folder), options)
    assert len(sampled.data) < 4000
    assert (sampled.action_space, sampled.value_range(0.9)) == (whole.action_space, whole.value_range(0.9))
    assert_close(sampled.scaler, whole.scaler, atol=0.2)
    for episode in range(0, 400, 40):
        one = Identity(jo.data.select_episodes(log, [episode]))
        assert sampled.training_fingerprint.is_in(one) == (not problem.held_out[episode])


@pytest.mark.parametrize("frame_stack", [1, 2])
def test_no_sampler_draws_the_padding(frame_stack):
    data = numbered([(1 + e % 5, e % 2) for e in range(1, 60)], stored_successors=True)
    problem = Problem.create(data, Options(rows_in_memory=40, standardize=False, frame_stack=frame_stack))

    @jax.jit
    def draw(key, replay):
        goals = jo.data.goals.hindsight(key, replay, 200, 0.9).value_goal
        return samplers.n_step(key, replay, 200, 2, 1.0), replay.take(samplers.first_rows(key, replay, 200)), goals

    for number in range(3):
        window = problem.windows.read(0, number)
        steps, first, goals = draw(jax.random.key(0), problem.window_on_host(0, number))
        assert set(steps.observation[:, -1].tolist()) == set(window.steps.observation[:, 0].tolist())
        assert set(first.observation[:, -1].tolist()) == set(
            window.steps.observation[window.episode_starts, 0].tolist()
        )
        assert set((steps.next_observation - steps.observation)[:, -1].tolist()) == {1, 2}
        assert set(goals[:, -1].tolist()) <= set(window.steps.observations[:, 0].tolist())
    assert draw._cache_size() == 1


def test_a_log_that_does_not_fit_trains_by_itself_and_resumes_exactly(folder, tmp_path, monkeypatch):
    options = SMALL | {"log_every": 50, "seeds": (0, 1)}
    with monkeypatch.context() as patch:
        patch.setattr(machine, "memory", lambda: 500_000)
        jo.train("bc", folder, tmp_path / "cut", steps=150, **options)
    rows = RunFolder(tmp_path / "cut/seed-0").record.options.rows_in_memory
    assert rows < 2000
    jo.train("bc", folder, tmp_path / "cut", steps=400, **options)
    jo.train("bc", folder, tmp_path / "whole", steps=400, rows_in_memory=rows, **options)
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")
    with pytest.raises(jo.InputError, match=f"--rows-in-memory was {rows}, now 5000"):
        jo.train("bc", folder, tmp_path / "cut", steps=400, rows_in_memory=5000, **options)


def test_the_clone_of_a_sorted_log_follows_its_mean_and_not_its_last_shard(log, folder, tmp_path):
    options = SMALL | {"batch_size": 128, "actor_lr": 3e-3, "steps": 1000, "keep_every": 200}
    [run] = jo.train("bc", folder, tmp_path, rows_in_memory=3200, **options)
    for step in 400, 600, 800, 1000:
        assert (
            abs(jo.load_policy(run.path, step=step)(log.steps.observation[:500]).mean()) < 0.1
        )  # a shard's is up to 0.9


def test_shards_that_fit_train_as_the_file_does(log, folder, tmp_path):
    for name, data in ("file", log), ("shards", folder):
        jo.train("bc", data, tmp_path / name, steps=3, **SMALL)
    assert contents(tmp_path / "file") == contents(tmp_path / "shards")


@pytest.mark.parametrize(
    ("agent", "flags"),
    [("awr", ""), ("dt", ""), ("mopo", ""), ("bc", "--best-share 0.5"), ("bc", "--holdout-by time --holdout 0.2")],
)
def test_what_needs_the_whole_log_is_refused(agent, flags, folder, tmp_path, cli):
    error = cli.error(
        "train", agent, "--data", folder, "--out", tmp_path / "run", "--rows-in-memory", 1000, *flags.split()
    )
    assert (f"takes no {flags.split()[0]}" if flags else "needs the whole") in error
    assert not (tmp_path / "run").exists()


def test_a_sweep_on_shards_is_judged_on_what_it_held_out(folder, tmp_path, cli):
    flags = "--rows-in-memory", 1000, "--hidden", 4, "--steps", 2
    cli("sweep", "bc", "--data", folder, "--out", tmp_path / "held", "--holdout", 0.1, *flags)
    cli("train", "bc", "--data", folder, "--out", tmp_path / "all", *flags)
    quick = "--estimator", "fqe", "--steps", 25, "--hidden", 4, "--horizon", 2
    [held] = tmp_path.glob("held/**/episodes.npz")
    count = len(np.load(held)["held_out"])
    text = cli("ope", "policy", tmp_path / "held", *quick).out
    assert f"{count} of the {count} episodes held out" in text and "was trained on" not in text
    assert "was trained on episodes that it is judged on" in " ".join(
        cli("ope", "policy", tmp_path / "all", *quick).out.split()
    )


def people(rng):
    person = np.arange(400) % 100
    fixed = np.repeat(rng.normal(size=(100, 6))[person], 5, axis=0)
    observation = np.hstack([rng.normal(size=(2000, 2)), fixed])
    return jo.Dataset.from_arrays(observation, *rng.normal(size=(2, 2000)), np.arange(2000) % 5 == 4), person


def copies(rng):
    once = jo.Dataset.from_arrays(*rng.normal(size=(3, 1000)), np.arange(1000) % 5 == 4)
    return jo.data.join(once, once), np.arange(400) % 200


def flags_without_resets(rng):
    data = jo.Dataset.from_arrays(*rng.normal(size=(3, 2000)), np.arange(2000) % 5 == 4)
    return dataclasses.replace(data, episode_runs_on=np.arange(400) % 8 > 0), np.arange(400) // 8


@pytest.mark.parametrize("probed", [20_000, 250])
@pytest.mark.parametrize("make", [people, copies, flags_without_resets])
def test_a_cluster_that_spans_shards_is_held_out_whole_as_in_the_file(make, probed, tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "_EPISODES_PROBED", probed)
    data, cluster = make(np.random.default_rng(0))
    shard_folder.write([data], tmp_path / "shards", 95)
    held = Problem.create(sharded.open_dataset(tmp_path / "shards"), Options(holdout=0.3, rows_in_memory=500)).held_out
    assert set(cluster[held]).isdisjoint(cluster[~held])
    assert held.mean() == 0.3
    np.testing.assert_array_equal(held, Problem.create(data, Options(holdout=0.3)).held_out)


def test_inspect_counts_the_starts_of_all_shards(tmp_path, cli):
    shard_folder.write([flags_without_resets(np.random.default_rng(0))[0]], tmp_path / "shards", 95)
    [note] = cli.json("data", "inspect", tmp_path / "shards")["notes"]
    assert "past 350 of its flags" in note and "other 50 starts" in note


def test_runs_with_and_without_windows_are_judged_together(folder, tmp_path, cli):
    for name, rows in ("windows", 1000), ("whole", None):
        jo.train("bc", folder, tmp_path / name, steps=1, holdout=0.1, rows_in_memory=rows, **SMALL)
    quick = "--estimator", "fqe", "--steps", 25, "--hidden", 4, "--horizon", 2
    text = cli("ope", "policy", tmp_path / "windows", tmp_path / "whole", *quick).out
    assert "40 of the 40 episodes held out" in text and "was trained on" not in text


def test_shards_that_are_replaced_during_a_run_end_it(log, folder, tmp_path):
    own = shutil.copytree(folder, tmp_path / "shards")
    other = dataclasses.replace(log, steps=log.steps.replace(reward=-log.steps.reward))

    def replace(progress):
        shard_folder.write([other], own, 3200)

    with pytest.raises(jo.InputError, match=r"\.npy was changed while the log was in use"):
        jo.train("bc", own, tmp_path / "run", steps=400, log_every=20, rows_in_memory=1000, callback=replace, **SMALL)


def test_an_outlier_is_judged_against_all_shards(log, tmp_path):
    def problem_with(value):
        action = log.steps.action * np.where(np.arange(25_600) < 3200, 0.001, 1).astype(np.float32)[:, None]
        action[500] = value
        shard_folder.write([dataclasses.replace(log, steps=log.steps.replace(action=action))], tmp_path / "s", 3200)
        return Problem.create(sharded.open_dataset(tmp_path / "s"), Options(rows_in_memory=1000))

    assert problem_with(0.9).action_space.high[0] == log.steps.action.max()
    with pytest.raises(jo.InputError, match="shard-00000: actions, column 0, row 500: 9999 lies far"):
        problem_with(9999)


def test_weights_hold_across_windows_or_are_refused(log):
    def problem_with(weights):
        return Problem.create(dataclasses.replace(log, episode_weights=weights), Options(rows_in_memory=3200))

    problem = problem_with(np.where(np.arange(400) < 200, 1.0, 3.0))
    windows = (problem.window_on_host(0, number) for number in range(problem.windows.count))
    rewards = [jax.device_put(replay).sample(jax.random.key(0), 4000).reward for replay in windows]
    assert np.mean(rewards) == pytest.approx(0.25 * -0.5 + 0.75 * 0.5, abs=0.03)
    with pytest.raises(jo.InputError, match="weights are too uneven"):
        problem_with(np.where(np.arange(400) < 2, 200.0, 1.0))
