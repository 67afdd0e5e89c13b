"""Batches can come from several logs at a fixed ratio, and an agent can see a history of rows."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from small_logs import EPISODES, numbered

import jaxrl_offline as jo
from jaxrl_offline.agents import Replay
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.policy.export import export_policy


def constant(action, rows, rng):
    ends = np.arange(rows) % 10 == 9
    return jo.Dataset.from_arrays(rng.normal(size=(rows, 2)), np.full((rows, 1), action), rng.random(rows), ends)


def test_each_batch_has_the_shares_and_so_has_its_first_part(rng):
    data = jo.load_dataset([constant(0.0, 20, rng), constant(1.0, 400, rng), constant(2.0, 50, rng)])
    replay = jax.device_put(Replay.on_host(data, Scaler.fit(data), mix=(3, 1, 0)))
    keys = jax.random.split(jax.random.key(0), 500)
    rows = np.asarray(jax.jit(jax.vmap(lambda key: replay.draw_rows(key, 64)))(keys))
    assert np.all(np.sum(rows < 20, axis=1) == 48) and rows.max() < 420
    assert np.all(np.abs(np.sum(rows[:, :16] < 20, axis=1) - 12) <= 1)
    assert np.bincount(rows[rows < 20]) == pytest.approx(1200, rel=0.12)


def test_a_clone_of_a_mix_takes_its_mean_action_and_can_be_judged_and_repeated(cli, tmp_path, rng, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jo.save_dataset(constant(1.0, 400, rng), "few.npz")
    jo.save_dataset(constant(-1.0, 3600, rng), "many.npz")
    flags = "--data", "few.npz", "many.npz", "--hidden", 4, "--actor-lr", 0.01, "--steps", 300, "--holdout", 0.2
    runs = cli.json("sweep", "bc", *flags, "--grid", "mix=0.75x0.25,1x9", "--out", "runs")["runs"]
    means = [jo.load_policy(run["path"])(rng.normal(size=(200, 2))).mean() for run in runs]
    assert means == pytest.approx([0.5, -0.8], abs=0.06)

    monkeypatch.chdir(tmp_path / "runs")
    first = tmp_path / runs[0]["path"]
    [again] = cli.json("train", "--config", first, "--out", "again")["runs"]
    assert jo.load_policy(again["path"])([0, 0]) == pytest.approx(jo.load_policy(first)([0, 0]))
    assert "--mix was" in cli.error("train", "--config", first, "--mix", 1, 1, "--out", "again")
    assert "It has 3 for 2" in cli.error("train", "--config", first, "--mix", 1, 1, 1, "--out", "other")
    judged = cli.json("ope", "policy", first, "--estimator", "fqe", "--steps", 20, "--hidden", 4, "--discount", 0.5)
    assert judged["episodes"] == 80


def test_mixed_tables_are_matched_by_name_and_keep_one_person_on_one_side(tmp_path, rng):
    for name, levels in ("a", ["north", "south"]), ("b", ["west", "north"]):
        table = {"user": np.arange(200) % 50, "obs_place": rng.choice(levels, 200), "action": rng.choice(levels, 200)}
        pd.DataFrame(table | {"reward": rng.random(200)}).to_csv(tmp_path / f"{name}.csv", index=False)
    data = jo.load_dataset([tmp_path / "a.csv", tmp_path / "b.csv"], bandit=True, cluster="user")
    assert sorted(data.schema.labels) == ["north", "south", "west"]
    assert np.array_equal(data.episode_clusters[:200], data.episode_clusters[200:])


@pytest.mark.quick_compilation
@settings(max_examples=5)
@given(EPISODES)
def test_frames_never_reach_into_another_episode(episodes):
    data = numbered(episodes, stored_successors=True)
    replay = jax.device_put(Replay.on_host(data, Scaler.fit(data, standardize=False), frames=3))
    batch = jax.jit(Replay.take)(replay, np.arange(len(data)))
    for own, frames, following in zip(
        data.steps.observation[:, 0], batch.observation, batch.next_observation, strict=True
    ):
        assert frames.tolist() == [max(own - lag, own // 100 * 100) for lag in (2, 1, 0)]
        assert following.tolist() == [*frames[1:].tolist(), own + 1]


def test_a_policy_with_frames_recalls_what_it_saw(tmp_path, rng):
    seen = rng.integers(2, size=(300, 6))
    recalled = np.hstack([seen[:, :1], seen[:, :1], seen[:, :-2]])
    data = jo.Dataset.from_arrays(1.0 * seen.ravel(), recalled.ravel(), rng.random(1800), np.arange(1800) % 6 == 5)
    [run] = jo.train("bc", data, tmp_path / "run", hidden=(8,), actor_lr=0.02, steps=200, frame_stack=3)
    policy = jo.load_policy(run.path)
    exported = export_policy(policy, tmp_path / "policy.jaxexport")

    memory = policy.start(300)
    leaves = [np.zeros_like(x) for x in jax.tree.leaves(memory)]
    for time, observation in enumerate(np.float32(seen.T[..., None])):
        action, memory = policy.step(memory, observation)
        memory = policy.observe(memory, action, np.zeros(300))
        history = np.full(300, time == 0), action, np.zeros(300, "f"), *leaves
        of_export, leaves = exported.call(observation, history)
        assert action.tolist() == of_export.tolist() == recalled[:, time].tolist()

    assert policy.probs([[[1], [0], [0]], [[0], [1], [1]]])[:, 1] == pytest.approx([1, 0], abs=0.05)
    with pytest.raises(jo.InputError, match=r"\(\.\.\., 3, 1\)"):
        policy.probs([[1], [0]])


@pytest.mark.slow_except("awac")
@pytest.mark.parametrize(
    "agent, flags",
    [
        ("awac", {"online_steps": 5, "n_step": 2}),
        ("mopo", {"model_hidden": (4,), "model_members": 3}),
        ("dt", {"context": 2}),
        ("fql", {"chunk": 2, "online_steps": 5}),
    ],
    ids=["awac", "mopo", "dt", "fql"],
)
def test_frames_suit_models_memories_and_fine_tuning(agent, flags, data_file, tmp_path):
    options = {"env": "Pendulum-v1", "eval_episodes": 1, "steps": 2, "hidden": (4,), "frame_stack": 2}
    [run] = jo.train(agent, data_file, tmp_path, **options, **flags)
    assert jo.evaluate(jo.load_policy(run.path), "Pendulum-v1", 1).return_mean == pytest.approx(
        run.return_mean, rel=1e-3
    )
