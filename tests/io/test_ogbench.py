"""OGBench's files and environments, on pointmaze data that the tests make."""

import shutil

import gymnasium
import numpy as np
import pytest

import jaxrl_offline as jo

ogbench = pytest.importorskip("ogbench")

TASK = "pointmaze-medium-navigate-singletask-task1-v0"
ENV = f"ogbench:{TASK}"


@pytest.fixture(scope="module")
def towards_the_goal():
    maze = gymnasium.make("pointmaze-medium-singletask-task1-v0")
    maze.reset()
    goal = np.array(maze.unwrapped.cur_goal_xy)

    def act(position):
        return np.clip(maze.unwrapped.get_oracle_subgoal(position, goal)[0] - position, -1, 1)

    return lambda positions: np.array([act(position) for position in positions])


@pytest.fixture(scope="module")
def log(towards_the_goal, tmp_path_factory):
    """Episodes that go on past the goal, each with a last row whose action leads nowhere."""
    env = gymnasium.make("pointmaze-medium-singletask-task1-v0")
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(3):
        position, _ = env.reset()
        for step in range(301):
            action = np.clip(towards_the_goal([position])[0] + rng.normal(0, 0.2, 2), -1, 1)
            rows.append((position, action, step == 300))
            position, *_ = env.step(action)
    positions, actions, terminals = map(np.float32, zip(*rows, strict=True))
    path = tmp_path_factory.mktemp("ogbench") / "pointmaze-medium-navigate-v0.npz"
    for name in path, path.with_stem(f"{path.stem}-val"):
        np.savez(name, observations=positions, actions=actions, terminals=terminals, qpos=positions, qvel=0 * positions)
    return path


def test_a_file_reads_as_ogbench_reads_it(log):
    _, theirs, _ = ogbench.make_env_and_datasets(TASK, dataset_path=str(log))
    data = jo.load_dataset(log, ogbench_task=TASK)
    ours = data.transitions
    assert 0 < ours.terminal.sum() < len(data) == 900
    assert data.episode_starts[~data.episode_runs_on].tolist() == [0, 300, 600]
    np.testing.assert_array_equal(ours.terminal, theirs["masks"] == 0)
    for name in "observation", "action", "reward", "next_observation":
        np.testing.assert_array_equal(getattr(ours, name), theirs[f"{name}s"])


def test_a_file_needs_its_task_and_refuses_another_world(log, cli, tmp_path):
    assert "--ogbench-task" in cli.error("data", "inspect", shutil.copy(log, tmp_path / "renamed.npz"))
    assert "another world" in cli.error("data", "inspect", log, "--ogbench-task", TASK.replace("medium", "large"))


@pytest.mark.slow
def test_a_sparse_task_pays_minus_one_for_any_unsolved_step(tmp_path):
    jo.generate("puzzle-3x3-play", tmp_path / "log.npz", rows=2)
    names = "puzzle-3x3-play-singletask-task1-v0", "puzzle-3x3-play-sparse-singletask-task1-v0"
    dense, sparse = (jo.load_dataset(tmp_path / "log.npz", ogbench_task=name) for name in names)
    assert dense.steps.reward.min() < -1 and sparse.env == f"ogbench:{names[1]}"
    np.testing.assert_array_equal(sparse.steps.reward, np.where(dense.steps.reward == 0, 0, -1))
    idle = [jo.evaluate(lambda x: np.zeros((len(x), 5)), data.env, 1, time_limit=3) for data in (dense, sparse)]
    assert idle[0].return_mean < idle[1].return_mean == -3


def test_the_score_is_the_success_rate(towards_the_goal):
    assert jo.evaluate(towards_the_goal, ENV, 2).normalized_score == 100
    assert jo.evaluate(np.zeros_like, ENV, 2, time_limit=5).normalized_score == 0


def test_starts_follow_the_seed_and_leave_numpys_generator_alone():
    np.random.seed(0)
    env = jo.make_env(ENV)
    before = np.random.get_state()[1:3]
    first, other, again = (env.reset(seed=seed)[0] for seed in (1, 2, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    np.testing.assert_equal(np.random.get_state()[1:3], before)


@pytest.mark.slow
def test_the_table_has_a_row_for_each_task_of_a_log(log, cli, tmp_path):
    flags = "--agents", "bc", "--data-dir", log.parent, "--out", tmp_path
    short = "--steps", 2, "--seeds", 0, "--eval-episodes", 1
    table = cli.json("reproduce", "ogbench", "--datasets", TASK, TASK.replace("task1", "task2"), *flags, *short)
    assert [row["bc"] for row in table["scores"]] == ["0.0 (1)*"] * 2
    table = cli.json("reproduce", "ogbench", "--datasets", "pointmaze-medium-navigate", *flags, "--no-train")
    assert [row["bc"] for row in table["scores"]] == ["0.0 (1)*"] * 2 + [None] * 3
    assert table["means"] == [{"family": "pointmaze-medium-navigate", "bc": None}]


@pytest.fixture(scope="module")
def wandering(tmp_path_factory):
    file = tmp_path_factory.mktemp("wandering") / "log.npz"
    jo.generate(TASK, file, rows=30_030)
    return jo.load_dataset(file, ogbench_task=TASK)


@pytest.mark.slow
def test_the_generated_log_wanders_over_the_maze(wandering):
    rows = wandering.transitions
    moves = rows.next_observation - rows.observation
    assert len(wandering) == 30_000 and np.median(np.abs(moves - 0.2 * rows.action)) < 1e-3
    assert len(np.unique(np.round(rows.observation[:6000] / 4), axis=0)) > 20


@pytest.mark.slow
def test_fql_can_cross_the_maze_where_cloning_cannot(wandering, tmp_path):
    """So short a run of fql solves the maze about half the time, so two or more of eight do with a chance of 96%."""
    small = {"hidden": (64, 64), "actor_lr": 1e-3}
    flow = {"critic_lr": 1e-3, "chunk": 10, "target_rate": 0.05, "flow_steps": 3, "activation": "relu", "alpha": 0.3}

    def successes(agent, config, seeds):
        runs = jo.train(agent, wandering, tmp_path / agent, config, seeds=seeds, steps=3000)
        return [run.normalized_score for run in runs]

    assert np.mean(successes("fql", small | flow, range(8))) > 20 >= max(successes("bc", small, range(3)))
