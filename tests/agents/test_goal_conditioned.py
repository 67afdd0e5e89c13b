"""OGBench's six agents take their authors' steps, and learn to reach goals.

ogbench_updates.npz holds five updates of seohongpark/ogbench@1d41409 (MIT), with this library's names for weights.
"""

from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrl_offline as jo
from jaxrl_offline import settings
from jaxrl_offline._util import arrays
from jaxrl_offline.agents import Batch, Spec, WithGoal, hiql, qrl, registry
from jaxrl_offline.data.goals import GoalBatch
from jaxrl_offline.policy.export import export_policy
from jaxrl_offline.policy.onnx_export import export_onnx

CASES = [*registry.FOR_GOALS, "gciql-discrete", "crl-discrete", "qrl-discrete"]


def recorded(prefix):
    with np.load(Path(__file__).with_name("ogbench_updates.npz")) as file:
        return {name.removeprefix(f"{prefix}/"): file[name] for name in file if name.startswith(f"{prefix}/")}


@pytest.mark.exact_matmul
@pytest.mark.quick_compilation
@pytest.mark.slow_except("gciql", "qrl", "hiql")
@pytest.mark.parametrize("case", CASES)
def test_five_steps_are_the_authors(case):
    name, _, discrete = case.partition("-")
    definition = registry.find(name)
    sizes = {"hidden": (4, 4), "latent_size": 16, "actor_lr": 0.01, "critic_lr": 0.01, "target_rate": 0.2}
    config = definition.Config(**{x: own for x, own in sizes.items() if x in settings.types_of(definition.Config)})
    agent = definition.make(config, Spec(3, 3 if discrete else 2, bool(discrete)))
    rows = recorded("batch")
    action = rows["choices" if discrete else "actions"]
    batch = Batch(rows["observations"], action, rows["rewards"], rows["next_observations"], None)
    drawn = GoalBatch(
        batch._replace(discount=0.99 * rows["masks"], weight=None), rows["value_goals"], rows["actor_goals"], None
    )
    if name == "hiql":
        drawn = hiql.Drawn(drawn, rows["low_actor_goals"], rows["high_actor_targets"])

    first = recorded(f"{case}/first")
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(agent.init, jax.random.key(0)))
    assert first.keys() == arrays.named(arrays.without_training_state(state, None)).keys()
    state, metrics = jax.lax.scan(lambda *x: agent.update(jax.random.key(0), *x), arrays.replaced(state, first), drawn)

    for metric, values in recorded(f"{case}/metrics").items():
        assert np.asarray(metrics[metric]) == pytest.approx(values, rel=1e-3, abs=1e-5), metric
    for place, weights in recorded(f"{case}/last").items():
        assert np.asarray(arrays.named(state)[place]) == pytest.approx(weights, abs=2e-4), place
    chosen = agent.act(None, state, WithGoal(rows["observations"][0], rows["actor_goals"][0]))
    assert np.clip(chosen, -1, 2 if discrete else 1) == pytest.approx(recorded(case)["action"], abs=1e-3)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=16, max_size=16))
def test_the_interval_distance_counts_the_units_that_are_covered(intervals):
    lengths = [len({x for low, high in group for x in range(low, high)}) for group in (intervals[:8], intervals[8:])]
    found = jax.jit(qrl.interval_distance)(*np.float32(intervals).T, 0.25)
    assert found == pytest.approx(0.25 * np.mean(lengths) + 0.75 * max(lengths))


class Ring(gymnasium.Env):
    """Twelve places in a circle, far from the origin. A step goes to a neighbour."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    @staticmethod
    def at(place):
        return np.float32(500 + 100 * np.stack([np.cos(place * np.pi / 6), np.sin(place * np.pi / 6)], -1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.integers(12), 0
        self.goal = self.place + self.np_random.choice([-5, -4, 4, 5])
        return self.at(self.place), {"goal": self.at(self.goal)}

    def step(self, action):
        self.place, self.time = self.place + 2 * action - 1, self.time + 1
        return self.at(self.place), 0.0, self.place == self.goal, self.time == 5, {"success": self.place == self.goal}


def random_walks(rng, length, episodes=300):
    action = rng.integers(2, size=(episodes, length))
    following = rng.integers(12, size=(episodes, 1)) + np.cumsum(2 * action - 1, axis=1)
    here, there = (Ring.at(place.ravel()) for place in (following - 2 * action + 1, following))
    ends = np.arange(action.size) % length == length - 1
    return jo.Dataset.from_arrays(here, action.ravel(), None, np.zeros(action.size), ends, there)


SMALL = {"hidden": (32, 32), "batch_size": 64, "actor_lr": 3e-3, "steps": 1500, "env": Ring, "eval_episodes": 40}


@pytest.mark.slow_except("gcbc")
@pytest.mark.parametrize("name", registry.FOR_GOALS)
def test_random_walks_teach_the_shortest_way_to_any_goal(name, tmp_path, rng):
    """Walks of two steps must be joined, which cloning and contrastive learning cannot do."""
    joins = name not in ("gcbc", "crl")
    own = {"critic_lr": 3e-3, "discount": 0.9, "target_rate": 0.05, "latent_size": 16, "subgoal_steps": 2}
    flags = {x: value for x, value in own.items() if x in settings.types_of(registry.find(name).Config)}
    data = random_walks(rng, 2 if joins else 12)
    [run] = jo.train(name, data, tmp_path, actor_random_goals=0.5 * joins, **SMALL, **flags)
    assert run.status == "finished" and not run.warnings
    assert jo.training.RunFolder(run.path).metrics()[-1]["eval/success_rate"] >= 0.9


def corridor(rng, rooms="LabcR"):
    """Random walks that end in the first room or the last."""
    rows = []
    for episode in range(200):
        place = rng.integers(1, 4)
        while 0 < place < 4:
            move = rng.choice([-1, 1])
            rows.append((episode, rooms[place], "left" if move < 0 else "right", rooms[place + move]))
            place += move
    log = pd.DataFrame(rows, columns=["episode", "obs_room", "action", "next_obs_room"])
    return log.assign(step=log.groupby("episode").cumcount(), terminal=log.next_obs_room.isin(["L", "R"]))


def test_a_level_that_only_ends_episodes_is_a_goal(tmp_path, rng):
    [run] = jo.train("gcbc", corridor(rng), tmp_path, hidden=(32,), batch_size=64, actor_lr=3e-3, steps=600)
    policy = jo.load_policy(run.path)
    rooms = pd.DataFrame({"obs_room": list("abc")})
    assert list(policy(rooms, goal={"obs_room": "L"})) == ["left"] * 3
    assert list(policy(rooms, goal=pd.DataFrame({"obs_room": ["R"]}))) == ["right"] * 3

    hot = np.eye(5, dtype=np.float32)
    reused = hot[0].copy()
    fixed = policy.with_goal(reused)
    reused[:] = hot[1]
    np.testing.assert_array_equal(fixed.probs(hot), policy.with_goal(hot[0]).probs(hot))


def test_terminals_without_their_successors_get_a_warning(tmp_path, rng, caplog):
    log = corridor(rng)
    jo.train("gcbc", log, tmp_path / "whole", hidden=(4,), batch_size=4, steps=1)
    assert "cannot be goals" not in caplog.text
    jo.train("gcbc", log.drop(columns="next_obs_room"), tmp_path / "cut", hidden=(4,), batch_size=4, steps=1)
    assert "cannot be goals" in caplog.text


@pytest.mark.slow
def test_a_policy_takes_its_goal_in_python_and_in_exports(cli, data_file, tmp_path, rng):
    [run] = jo.train(
        "gciql", data_file, tmp_path / "run", hidden=(8,), batch_size=8, steps=3, actor_lr=0.1, holdout=0.3
    )
    policy = jo.load_policy(run.path)
    observation, goal = np.float32(rng.normal(size=(2, 5, 3)))
    seen = WithGoal(*map(policy.scaler.standard_observation, (observation, goal)))
    action = np.asarray(policy.scaler.user_action(policy.deployed.agent.act(None, policy.state, seen)))
    assert policy(observation, goal=goal) == pytest.approx(action, abs=1e-5)
    assert policy(observation, goal=goal[0])[0] == pytest.approx(action[0], abs=1e-5)
    assert policy.with_goal(goal).q_values(observation, action).shape == (2, 5)
    exported = export_policy(policy, tmp_path / "policy.jaxexport")
    assert np.asarray(exported.call(observation, jnp.asarray(goal))) == pytest.approx(action, abs=1e-5)
    assert [x.name for x in export_onnx(policy, tmp_path / "policy.onnx").graph.input] == ["observation", "goal"]

    with pytest.raises(jo.InputError, match="one for each"):
        policy(observation, goal=goal[:2])
    assert "goal-conditioned" in cli.error("ope", "policy", run.path)
    assert "--env none" in cli.error(
        "train", "gcbc", "--data", data_file, "--env", "Pendulum-v1", "--out", tmp_path / "b"
    )


@pytest.mark.slow
def test_the_table_runs_from_a_regenerated_log_with_its_five_goals(cli, tmp_path, monkeypatch):
    jo.generate("pointmaze-medium-stitch-v0", tmp_path / "pointmaze-medium-stitch-v0.npz", rows=2010)
    data = jo.load_dataset(tmp_path / "pointmaze-medium-stitch-v0.npz")
    assert (data.env, data.has_rewards, len(data)) == ("ogbench:pointmaze-medium-stitch-v0", False, 2000)

    goals = []
    monkeypatch.setattr(
        jo.Policy, "with_goal", lambda own, goal, real=jo.Policy.with_goal: goals.append(goal) or real(own, goal)
    )
    flags = "--datasets", "pointmaze-medium-stitch", "--data-dir", tmp_path, "--seeds", 0, "--steps", 2
    found = cli.json(
        "reproduce",
        "ogbench",
        "--agents",
        "qrl",
        *flags,
        "--eval-episodes",
        10,
        "--grid",
        "hidden=4",
        "--out",
        tmp_path / "runs",
    )
    [row] = found["comparison"]
    assert (row["dataset"], row["published"], row["its std"], row["seeds"]) == ("pointmaze-medium-stitch-v0", 80, 12, 1)
    assert (found["runs"][0]["config"]["alpha"], found["runs"][0]["config"]["actor_random_goals"]) == (0.0003, 0.5)
    cells = np.round(goals[0] / 4)
    assert np.array_equal(cells[:5], cells[5:]) and len(np.unique(cells, axis=0)) == 5
