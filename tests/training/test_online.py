"""--online-steps: what is gathered, how batches mix it with the log, and resuming."""

import dataclasses
import itertools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from comparing import saved_state
from flax import struct
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import jaxrl_offline as jo
from jaxrl_offline.agents import Agent, Replay, cql
from jaxrl_offline.data import samplers
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.data.steps import Transitions
from jaxrl_offline.reports.curves import draw_curves
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.training.sources.experience import Experience


class Counter(gymnasium.Env):
    """Shows the time and a random number, pays 100, and stops after 7 steps."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gymnasium.spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.shown(0), {}

    def shown(self, action):
        return np.float32([self.time, self.np_random.normal(), action])

    def step(self, action):
        self.time += 1
        return self.shown(action[0]), 100.0, False, self.time == 7, {}


class Unrepeatable(Counter):
    calls = itertools.count()

    def shown(self, action):
        return np.float32([self.time, next(self.calls), action])


class Tally:
    """Reports the share of its batches that has the simulator's reward."""

    @struct.dataclass
    class Config:
        batch_size: int = struct.field(default=20, pytree_node=False)

    def make(config, spec):
        def update(key, state, batch):
            return state + batch.observation.mean() / 100, {"new": jnp.mean(batch.reward == 200)}

        return Agent(lambda key: jnp.zeros(()), update, lambda key, state, x: jnp.tanh(state + x[..., :1]) / 2)


def tally(fields, out, env=Counter, **options):
    options = {"steps": 4, "online_steps": 20, "updates_per_step": 3, "log_every": 4, "eval_episodes": 1} | options
    [run] = jo.train(Tally, fields, out, env=env, reward_scale=2, **options)
    return RunFolder(run.path)


def test_batches_have_the_stated_share_and_curves_mark_the_switch(fields, tmp_path):
    run = tally(fields, tmp_path, offline_share=0.25)
    first, *later = run.metrics()
    assert (first["step"], first["new"], first["eval/return_mean"]) == (4, 0, 700) and "online/steps" not in first
    assert [(x["step"], x["new"], x["online/steps"]) for x in later[2::3]] == [
        (4 + 3 * n, 0.75, n) for n in range(4, 21, 4)
    ]
    assert later[-1]["online/return"] == 700 and run.result().status == "finished"
    rows = saved_state(run.path)
    assert [x[0] for x in rows["online/rows/transitions/observation"]] == [*range(7), *range(7), *range(6)]
    assert len({x[1] for x in rows["online/rows/transitions/observation"]}) == 20
    assert not any(rows["online/rows/transitions/terminal"]) and sum(rows["online/rows/ended"]) == 2

    axes = Figure().subplots()
    draw_curves(axes, {"tally": [run]}, "eval/return_mean", {"tally": "C0"})
    assert [4, 4] in [list(line.get_xdata()) for line in axes.lines]


def pause_at(step):
    return lambda progress: progress.step == step


def test_a_stopped_run_goes_on_bit_for_bit_and_can_be_extended(fields, tmp_path):
    whole = tally(fields, tmp_path / "whole")
    tally(fields, tmp_path / "parts", online_steps=0, updates_per_step=1)
    # amid an episode and its updates
    assert tally(fields, tmp_path / "parts", callback=pause_at(32)).result().step == 32
    tally(fields, tmp_path / "parts", online_steps=12)
    parts = tally(fields, tmp_path / "parts")
    assert saved_state(parts.path) == saved_state(whole.path)
    assert parts.metrics()[-1] == whole.metrics()[-1]
    for change, message in [
        ({"steps": 5}, "went online at step 4"),
        ({"online_steps": 10}, "past --online-steps 10"),
        ({"offline_share": 0.1}, "--offline-share was 0.5"),
    ]:
        with pytest.raises(jo.InputError, match=message):
            tally(fields, tmp_path / "parts", **change)


def test_a_simulator_that_does_not_repeat_loses_no_row_and_says_so(fields, tmp_path, caplog):
    before = saved_state(tally(fields, tmp_path, Unrepeatable, callback=pause_at(16)).path)[
        "online/rows/transitions/observation"
    ]
    after = saved_state(tally(fields, tmp_path, Unrepeatable).path)
    assert "does not repeat itself" in caplog.text
    assert after["online/rows/transitions/observation"][:4] == before
    assert np.flatnonzero(after["online/rows/ended"]).tolist() == [3, 10, 17]


@pytest.mark.slow
def test_a_chunks_memory_is_resumed_and_the_run_can_be_repeated(cli, data_file, tmp_path):
    command = "train", "fql", "--data", data_file, "--env", "Pendulum-v1", "--hidden", 4, "--chunk", 3, "--steps", 0
    command += "--batch-size", 4, "--eval-episodes", 1, "--out", tmp_path / "parts", "--online-steps"
    cli(*command, 4)
    cli(*command, 9)
    cli("train", "--config", tmp_path / "parts", "--out", tmp_path / "whole")
    parts, whole = (saved_state(tmp_path / name / "seed-0") for name in ("parts", "whole"))
    assert parts["online/rows/transitions/action"] == whole["online/rows/transitions/action"]


def test_discrete_exploration_keeps_to_the_legal_actions(tmp_path):
    env = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    options = {"hidden": (4,), "calibrate": True, "steps": 0, "online_steps": 60, "eval_episodes": 1}
    [run] = jo.train("cql", jo.collect(env, 2), tmp_path, **options)
    rows = np.load(RunFolder(run.path).state_file)
    action, legal = rows["online/rows/transitions/action"], rows["online/rows/legal/0"]
    assert legal[np.arange(60), action].all() and not legal.all() and len(set(action)) > 2


@settings(max_examples=8)
@given(st.lists(st.sampled_from(["goes on", "goes on", "terminal", "timeout"]), min_size=12, max_size=12))
def test_gathered_rows_read_as_if_they_had_been_logged(endings):
    rng = np.random.default_rng(0)
    endings = np.array(["goes on"] * 4 + ["timeout"] + endings)
    arrays = rng.normal(size=(17, 2)), rng.uniform(-1, 1, (17, 1)), rng.normal(size=17), endings == "terminal"
    arrays += endings == "timeout", rng.normal(size=(17, 2))
    whole, log = (jo.Dataset.from_arrays(*(x[:n] for x in arrays), resets="flags") for n in (17, 5))
    scaler = Scaler.fit(log)
    experience = Experience(Replay.create(log, scaler), 14, 0.5)
    for row in range(5, 17):
        experience.add(
            Transitions(*(x[row] for x in whole.steps.as_transitions())), (None, None), endings[row] != "goes on"
        )
    resumed = Experience(Replay.create(log, scaler), 14, 0.5, experience.rows)
    expected = read_everything(Replay.create(whole, scaler))
    for own in experience, resumed:
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), read_everything(own.replay), expected)


def read_everything(replay):
    # Padded, so that every example shares one program.
    ends, returns = (np.pad(x, (0, 20 - len(x)), "edge") for x in (replay.episode_ends, replay.episode_returns))
    return _read(replay._replace(episode_ends=ends, episode_returns=returns))


@jax.jit
def _read(replay):
    rows = jnp.arange(17)
    return replay.take(rows), samplers.n_step_at(replay, rows, 3, 0.9), cql.logged_value(replay, rows, 0.9, 20)


def test_what_cannot_go_online_is_refused_before_any_folder_is_made(cli, data_file, fields, tmp_path):
    command = "--data", data_file, "--out", tmp_path / "out"
    online = *command, "--online-steps", 5, "--env", "Pendulum-v1"
    assert "needs a simulator" in cli.error("train", "bc", *command, "--online-steps", 5)
    assert "--offline-share needs --online-steps" in cli.error("train", "bc", *command, "--offline-share", 0.1)
    assert "at least 1" in cli.error("train", "bc", *command, "--steps", 0)
    assert "GB" in cli.error("train", "bc", *online, "--online-steps", 1_900_000_000)
    for agent in "awr", "abm", "dt":
        assert "needs whole episodes" in cli.error("sweep", agent, *online)

    class OwnRows(Tally):
        def make(config, spec):
            def sampler(key, replay):
                return replay.take(jax.random.randint(key, (20,), 0, replay.size))

            return dataclasses.replace(Tally.make(config, spec), sampler=sampler)

    with pytest.raises(jo.InputError, match="never see a new row"):
        jo.train(OwnRows, fields, tmp_path / "out", env=Counter, online_steps=1)
    assert not (tmp_path / "out").exists()
