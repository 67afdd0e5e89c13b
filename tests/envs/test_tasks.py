"""D4RL's other simulators, against real rows, closed forms and the returns of policies that others trained."""

import csv

import numpy as np
import pytest

import jaxrl_offline as jo
from jaxrl_offline import tasks
from jaxrl_offline.envs.rollouts import begin_evaluation
from jaxrl_offline.experiments.benchmarks.snapshots import Snapshot
from jaxrl_offline.experiments.studies import simulators


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_reference_and_published_returns_match_their_sources(shared):
    references = {row["family"]: row for row in rows_of(shared / "reference/d4rl_reference_scores.csv")}
    for task in tasks.D4RL.values():
        row = references["antmaze" if task.family == "antmaze" else task.name.removeprefix("d4rl:")]
        assert task.reference_returns == pytest.approx((float(row["random_return"]), float(row["expert_return"])))
    returns = {row["file"]: row for row in rows_of(shared / "data/policies/dope_returns.csv")}
    for task, published in simulators.PUBLISHED.items():
        row = returns[f"dope_{task.replace('-', '_')}_10.npz"]
        assert published == pytest.approx((float(row["published_return"]), float(row["published_std"])), abs=0.01)


@pytest.mark.parametrize(
    ("file", "task"),
    [
        ("Ant_maze_hardest-maze_noisy_multistart_True_multigoal_True_sparse_fixed.hdf5", "d4rl:antmaze-large"),
        ("Ant_maze_u-maze_noisy_multistart_False_multigoal_False_sparse.hdf5", "d4rl:antmaze-umaze-v0"),
        ("maze2d-medium-sparse-v1.hdf5", "d4rl:maze2d-medium"),
        ("maze2d-large-dense-v1.hdf5", "d4rl:maze2d-large-dense"),
        ("ant_medium_replay-v2.hdf5", "d4rl:ant"),
        ("pen-cloned-v1.hdf5", "d4rl:pen"),
        ("maze2d-open-sparse.hdf5", None),
        ("kitchen-mixed-v0.hdf5", None),
    ],
)
def test_a_files_name_implies_its_own_task_and_no_other(file, task):
    assert tasks.implied_by_file(file) == tasks.D4RL.get(task)


def test_kitchen_is_said_to_have_no_simulator():
    with pytest.raises(jo.InputError, match="train, but cannot be scored"):
        jo.make_env("d4rl:kitchen-mixed-v0")


def test_antmaze_replays_real_rows_and_dopes_policy_earns_its_return(cli, shared, tmp_path, monkeypatch):
    monkeypatch.setattr(simulators, "_REPLAYED_ROWS", 200)
    sources = "--policies", shared / "data/policies", "--data-dir", shared / "data/d4rl"
    flags = "--tasks", "maze2d-umaze", "--episodes", 20, "--out", tmp_path
    replays, [maze] = cli.json("reproduce", "simulators", *sources, *flags)["tables"].values()
    assert len(replays) == 2 and all(row["median error"] < 1e-4 for row in replays)
    assert maze["mean"] == pytest.approx(250.64, rel=0.1) and maze["mean agrees"] == "yes"


@pytest.mark.parametrize(("task", "episodes"), [("door", 2), ("hammer", 2), ("relocate", 8), ("pen", 16), ("ant", 4)])
def test_dopes_policies_earn_their_returns(shared, task, episodes):
    published, deviation = simulators.PUBLISHED[task]
    ours = jo.evaluate(Snapshot.read(shared / "data/policies", task, 10), f"d4rl:{task}", episodes)
    assert ours.return_mean == pytest.approx(published, abs=max(0.1 * published, 2 * deviation / episodes**0.5))


def test_the_ant_reaches_the_goal_of_its_maze(shared):
    ours = jo.evaluate(Snapshot.read(shared / "data/policies", "antmaze-umaze", 10), "d4rl:antmaze-umaze", 8)
    assert ours.normalized_score == 100 * ours.success_rate > 50
    assert np.array_equal(ours.lengths < 700, ours.returns == 1)


@pytest.mark.parametrize(("size", "corner"), [("umaze", (0, 8)), ("medium", (20, 20)), ("large", (32, 24))])
def test_antmaze_draws_a_goal_for_each_episode_except_in_version_0(size, corner):
    def goals(name):
        env = jo.make_env(name)
        begin_evaluation([env], 0)
        return np.array([env.unwrapped.goal for seed in range(50) if env.reset(seed=seed)]) - corner

    fresh = goals(f"d4rl:antmaze-{size}")
    assert fresh.min() > 0 and fresh.max() < 1.5 and fresh.mean() == pytest.approx(0.75, abs=0.1) and fresh.std() > 0.2
    assert not np.ptp(goals(f"d4rl:antmaze-{size}-v0"), axis=0).any()


def test_the_ball_follows_its_closed_form_and_is_paid_near_the_goal():
    env = jo.make_env("d4rl:maze2d-umaze").unwrapped
    env.reset(seed=0)
    env.set_state(np.array([1.0, 1.45]), np.array([0.0, 9.0]))
    observation, reward, *_ = env.step(np.array([0.0, -0.5]))
    mass = 1000 * 4 / 3 * np.pi * 0.1**3
    speed = (mass * 5 + 0.01 * 100 * -0.5) / (mass + 0.01)  # one Euler step, with implicit damping, from the cap of 5
    np.testing.assert_allclose(observation, [1, 1.45 + 0.01 * speed, 0, speed], atol=1e-9)
    assert (reward, env.step(np.zeros(2))[1]) == (1, 0)


def test_a_dropped_pen_ends_its_episode():
    env = jo.make_env("d4rl:pen")
    env.reset(seed=0)
    _, held, ended, *_ = env.step(np.zeros(24))
    assert not ended and held > -1.1
    env.unwrapped.data.qpos[-6:-3] += 0.3  # the pen's slides, which take it off the palm
    endings = [env.step(np.zeros(24))[1:3] for _ in range(40)]
    assert next(reward for reward, ended in endings if ended) < -4
