"""Regenerated datasets against what is known of the real files, and the label that they carry."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import stats
from scipy.sparse import csgraph

import jaxrl_offline as jo
from jaxrl_offline.experiments.benchmarks import recipes
from jaxrl_offline.experiments.benchmarks.recipes import manipulation, maze2d, pointmaze


def is_near(sample, known, its_error=0.0):
    return abs(np.mean(sample) - known) < 3 * np.hypot(stats.sem(sample), its_error)


@pytest.fixture(scope="module")
def umaze(tmp_path_factory):
    file = tmp_path_factory.mktemp("recipes") / "umaze.hdf5"
    jo.generate("maze2d-umaze-v1", file, rows=150_000)
    return jo.load_dataset(file)


@pytest.mark.slow
def test_umaze_has_as_many_legs_as_the_real_file(umaze):
    """D4RL's has 12,459 in a million rows. Without its noise the recipe makes about 13,500."""
    assert is_near(umaze.episode_lengths, 1_000_000 / 12_459)
    assert not is_near(umaze.episode_lengths, 1_000_000 / 13_527)


def test_umaze_is_one_walk_that_rewards_each_rows_own_position(umaze):
    steps = umaze.steps
    assert len(steps.reward) == 150_000 and not steps.terminal.any()
    np.testing.assert_array_equal(steps.reward, np.hypot(*(steps.observation[:, :2] - 1).T) <= 0.5)
    assert np.abs(np.diff(steps.observation[:, :2], axis=0)).max() < 0.15
    starts = umaze.episode_starts[1:]
    np.testing.assert_array_equal(steps.observation[starts], steps.observation[starts - 1])
    assert not umaze.usable[starts - 1].any()


def distances_in(free):
    cells = np.argwhere(free)
    return cells, csgraph.shortest_path(np.abs(cells[:, None] - cells).sum(axis=-1) == 1)


@hypothesis.given(st.integers(0, 10**6))
def test_ways_through_a_maze_are_the_shortest(seed):
    rng = np.random.default_rng(seed)
    free = np.pad(rng.random((5, 6)) < 0.75, 1)
    cells, distances = distances_in(free)
    start, goal = rng.choice(np.argwhere(np.isfinite(distances)))
    way = maze2d.shortest_way(free, cells[start], cells[goal])
    assert len(way) == max(1, distances[start, goal]) and (way[-1] == cells[goal]).all()
    assert all(free[tuple(x)] for x in way) and np.abs(np.diff([cells[start], *way], axis=0)).sum(axis=1).max() <= 1
    four_away = pointmaze.cells_away(free, tuple(cells[start]), 4)
    np.testing.assert_array_equal(np.argwhere(four_away), cells[distances[start] == 4])


def test_pointmazes_goals_are_never_in_a_straight_corridor():
    free = np.pad([[1, 1, 1, 1], [0, 1, 0, 1], [0, 1, 0, 1]], 1).astype(bool)
    assert pointmaze.junctions(free)[1:-1, 1:-1].tolist() == [[1, 1, 0, 1], [0, 0, 0, 0], [0, 1, 0, 1]]


# Lengths are from TFDS's counts of episodes. Hopper's return is that of its v1 file, and the others are D4RL's
# reference returns.
@pytest.mark.parametrize(
    ("body", "length", "episode_return"),
    [("halfcheetah", 1000, -280.2), ("hopper", 22.10, 18.3), ("walker2d", 20.45, 1.63)],
)
def test_random_sets_have_the_real_lengths_and_returns(body, length, episode_return, tmp_path):
    data = jo.generate(f"{body}-random-v2", tmp_path / "data.npz", rows=10_000)
    assert 10_000 <= len(data) < 10_000 + data.episode_lengths[-1] and data.env == f"d4rl:{body}"
    assert (data.episode_lengths == length).all() or is_near(data.episode_lengths, length)
    # A reference return is a mean of 100 episodes.
    assert is_near(data.episode_returns, episode_return, data.episode_returns.std() / 10 * (body != "hopper"))
    assert stats.kstest(data.steps.action.ravel(), stats.uniform(-1, 2).cdf).pvalue > 1e-3


# Most of a return's deviation comes from rare failures, which a few episodes miss, so it is from a large sample.
@pytest.mark.parametrize(
    ("task", "length", "deviation"),
    [("door", 200, 420), ("hammer", 200, 6100), ("pen", 100, 1770), ("relocate", 200, 810)],
)
@pytest.mark.slow
def test_experts_earn_d4rls_reference_returns(shared, task, length, deviation, tmp_path):
    data = jo.generate(f"{task}-expert", tmp_path / "data.hdf5", rows=4000, policies=shared / "data/policies")
    expert = jo.envs.task(data.env).reference_returns[1]
    error = deviation * (1 / len(data.episode_ends) + 1 / 100) ** 0.5
    assert abs(data.episode_returns.mean() - expert) < 3 * error
    assert data.episode_returns.mean() > expert / 2 and np.abs(data.steps.action).max() == 1
    whole = data.episode_ends[data.episode_lengths == length] - 1
    assert len(whole) >= 15 and not data.steps.terminal[whole].any() and not data.usable[whole].any()


@pytest.mark.parametrize(("name", "slip"), [("w1", np.transpose), ("b_log_std", np.exp)])
def test_a_wrongly_converted_expert_is_refused_and_never_replaced(cli, shared, tmp_path, name, slip):
    pytest.importorskip("gymnasium_robotics")
    file = tmp_path / "dapg_door.npz"
    arrays = dict(np.load(shared / "data/policies" / file.name))
    np.savez(file, **arrays | {name: slip(arrays[name])})
    command = "data", "generate", "door-expert-v1", "--policies", tmp_path, "--rows", 2, "--overwrite", "--out"
    assert "where DAPG's policy scores 100" in cli.error(*command, tmp_path / "log.npz")
    assert "the source itself" in cli.error(*command, file)
    assert list(tmp_path.iterdir()) == [file]


def test_navigating_reaches_goal_after_goal_and_stitching_stays_at_one(tmp_path):
    pytest.importorskip("ogbench")

    def cells_visited(name, length):
        log = jo.generate(name, tmp_path / f"{name}.npz", rows=4 * length)
        assert np.flatnonzero(log["terminals"]).tolist() == list(range(length - 1, 4 * length, length))
        return [np.round(x / 4) for x in log["observations"].reshape(4, length, 2)]

    for cells in cells_visited("pointmaze-medium-navigate-v0", 1001):
        assert np.diff(cells, axis=0).any(axis=1).sum() > 20
    for cells in cells_visited("pointmaze-medium-stitch-v0", 201):
        assert len(np.unique(cells, axis=0)) == 5 and len(np.unique(cells[-40:], axis=0)) == 1


@pytest.mark.parametrize("name", ["cube-double-play", "scene-noisy"])
@pytest.mark.slow
def test_a_manipulation_log_moves_things_and_opens_in_ogbench(name, tmp_path):
    ogbench = pytest.importorskip("ogbench")
    file = tmp_path / f"{name}-v0.npz"
    log = jo.generate(name, file, rows=2)
    assert np.ptp(log["qpos"][:, 14:17], axis=0).max() > 0.1
    assert name != "scene-noisy" or (np.ptp(log["button_states"]) == 1 and not manipulation.hides_cube(log["qpos"]))
    data = jo.load_dataset(file, ogbench_task=f"{name}-singletask-task1-v0")
    np.testing.assert_array_equal(data.steps.next_observation, ogbench.load_dataset(file)["next_observations"])
    assert (len(data), data.regenerated) == (1000, f"{name}-v0")


@pytest.mark.parametrize("name", ["maze2d-large-v1", "hopper-random-v2", "pointmaze-teleport-stitch-v0"])
def test_the_seed_fixes_the_file_and_numpys_own_generator_is_left_alone(name, tmp_path):
    pytest.importorskip("ogbench" if recipes.RECIPES[name].is_ogbench else "mujoco")
    before = np.random.get_state()[1:3]
    for i, seed in enumerate([1, 1, 2]):
        jo.generate(name, tmp_path / f"{i}.npz", rows=300, seed=seed)
    first, again, other = (np.load(tmp_path / f"{i}.npz")["observations"] for i in range(3))
    assert np.array_equal(first, again) and not np.array_equal(first[0], other[0])
    np.testing.assert_equal(np.random.get_state()[1:3], before)


def test_regenerated_data_say_so_wherever_they_go(cli, tmp_path):
    made, part, runs = tmp_path / "made.hdf5", tmp_path / "part.npz", tmp_path / "runs"
    assert "not the published file" in cli("data", "generate", "Maze2D-Umaze", "--out", made, "--rows", 500).out
    cli("data", "convert", made, part, "--subsample", 0.5, "--join", made)
    assert cli.json("data", "inspect", part)["regenerated"] == "maze2d-umaze-v1"
    cli("train", "bc", "--data", part, "--out", runs, "--hidden", 4, "--steps", 2, "--eval-episodes", 1)
    table = cli("table", runs).out
    assert "part (regenerated)" in table and "not the same file" in table
    assert jo.results_frame(runs).dataset.tolist() == ["part (regenerated)"]
    [row] = [
        x for x in cli.json("reproduce", "d4rl", "--no-train", "--out", runs)["comparison"] if x["ours"] is not None
    ]
    assert (row["dataset"], row["data"]) == ("maze2d-umaze-v1", "regenerated")

    jo.save_dataset(jo.collect("d4rl:maze2d-umaze", episodes=1), tmp_path / "own.npz")
    cli("data", "convert", made, tmp_path / "mixed.npz", "--join", tmp_path / "own.npz")
    jo.train("bc", tmp_path / "mixed.npz", tmp_path / "mixed", {"hidden": (4,)}, steps=2, eval_episodes=1)
    assert jo.results_frame(tmp_path / "mixed").dataset.tolist() == ["mixed (partly regenerated)"]
    pytest.importorskip("minari")
    cli("data", "convert", part, tmp_path / "part-v0")
    assert jo.load_dataset(tmp_path / "part-v0").regenerated == "maze2d-umaze-v1"


@pytest.mark.slow
def test_reproduce_fills_a_table_with_no_download(cli, tmp_path, monkeypatch):
    whole = recipes.generate
    monkeypatch.setattr(recipes, "generate", lambda *args, **options: whole(*args, **options, rows=400))
    flags = "--regenerate", "--agents", "bc", "--steps", 2, "--seeds", 0, "--eval-episodes", 1
    table = cli.json("reproduce", "d4rl", *flags, "--datasets", "maze2d-umaze", "--out", tmp_path)
    [row] = [row for row in table["comparison"] if row["ours"] is not None]
    assert (row["data"], row["published"]) == ("regenerated", 0.36) and "0.0% of the data" in row["not comparable"]
    assert table["scores"][0]["bc"].endswith("†*")
    latex = cli("reproduce", "d4rl", "--no-train", "--family", "maze2d", "--format", "latex", "--out", tmp_path).out
    assert latex.isascii() and r"\dag{} Regenerated" in latex

    (tmp_path / "data/maze2d-umaze-v1.hdf5").rename(tmp_path / "data/maze2d-large-v1.hdf5")
    assert "generated as maze2d-umaze-v1" in cli.error(
        "reproduce", "d4rl", *flags, "--datasets", "maze2d-large", "--out", tmp_path
    )
    renamed = "--preset", "maze2d-large-v1", "--data", tmp_path / "data/maze2d-large-v1.hdf5"
    assert "is a log of d4rl:maze2d-umaze" in cli.error("train", "bc", *renamed, "--out", tmp_path / "other")
    by_default = cli.json("reproduce", "d4rl", "--family", "random", "--no-train", "--out", tmp_path / "none")
    assert list(by_default["scores"][0])[2:] == ["td3bc", "awac", "cql"]
    assert "no recipe" in cli.error("reproduce", "d4rl", *flags, "--family", "antmaze", "--out", tmp_path)
    assert "--policies" in cli.error("reproduce", "d4rl", *flags, "--family", "adroit", "--out", tmp_path)

    pytest.importorskip("ogbench")
    task = "pointmaze-medium-stitch-singletask-task2-v0"
    table = cli.json("reproduce", "ogbench", *flags, "--datasets", task, "--out", tmp_path)
    assert table["scores"][0]["bc"][-2:] == "†*" and table["means"][0]["bc"] is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["hopper-medium-v2", "--out", "a.hdf5"], "no recipe"),
        (["hopper-random-v0", "--out", "a.hdf5"], "no recipe"),
        (["door-expert-v1", "--out", "a.hdf5"], "--policies"),
        (["door-expert-v1", "--out", "a.hdf5", "--policies", "."], "has no dapg_door.npz"),
        (["scene-play-v0", "--out", "a.hdf5"], ".npz"),
        (["maze2d-umaze-v1", "--out", "a.hdf5", "--rows", 0], "--rows"),
        (["maze2d-umaze-v1", "--out", "a.hdf5", "--rows", 10**12], "--rows"),
        (["maze2d-umaze-v1", "--out", "a.hdf5", "--seed", -1], "--seed"),
        (["maze2d-umaze-v1", "--out", "mine.npz"], "exists"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.npz").write_text("mine")
    assert cause in cli.error("data", "generate", *arguments)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_log_is_not_labelled_for_another_world(cli, tmp_path):
    pytest.importorskip("ogbench")
    made = cli.json("data", "generate", "pointmaze-large-stitch-v0", "--out", tmp_path / "log.npz", "--rows", 2)
    assert (made["rows"], made["episodes"]) == (201, 1)
    task = "pointmaze-medium-stitch-singletask-task1-v0"
    assert "not the log of" in cli.error("data", "inspect", tmp_path / "log.npz", "--ogbench-task", task)
