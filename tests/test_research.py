"""What a methods paper needs of a run: checkpoints, warm starts, repeats, callbacks and notebooks."""

import os
import subprocess
import sys
from pathlib import Path

import fragile_agent
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from locations import FRAGILE

import jaxrl_offline as jo
from jaxrl_offline.agents import Agent
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.settings import static
from jaxrl_offline.sweeps import Search, sweep

TINY = "--hidden", 4, "--batch-size", 8, "--actor-lr", 0.01


class Probe:
    """An agent as a notebook's cell would define it. It reports what it is given."""

    @struct.dataclass
    class Config:
        batch_size: int = static(2000)

    @staticmethod
    def make(config, spec):
        def update(key, state, batch):
            precise = "HIGHEST" in str(jax.make_jaxpr(jnp.matmul)(np.eye(2), np.eye(2)))
            seen = {"reward": batch.reward.mean(), "observation": batch.observation.mean()}
            return state, seen | {"largest": batch.observation.max(), "precise": jnp.array(precise)}

        return Agent(lambda key: {"x": jnp.zeros(())}, update, lambda key, state, x: 0 * x[..., :1])


def last_row(run):
    return RunFolder(run.path).metrics()[-1]


def test_training_sees_transformed_rewards_and_reports_the_users(fields, tmp_path):
    fields |= {"rewards": np.full(200, 2.0)} | {x: fields[x] + 5 for x in ("observations", "next_observations")}
    options = {"steps": 2, "env": lambda: gymnasium.make("Pendulum-v1"), "eval_episodes": 1}
    [plain] = jo.train(Probe, fields, tmp_path / "plain", **options)
    [changed] = jo.train(
        Probe, fields, tmp_path / "changed", reward_scale=10, reward_shift=-1, standardize=False, **options
    )
    assert (last_row(plain)["reward"], last_row(changed)["reward"]) == (2, 19)
    assert (last_row(plain)["observation"], last_row(changed)["observation"]) == pytest.approx((0, 5), abs=0.2)
    assert plain.return_mean == changed.return_mean < -100


def test_the_precision_is_obeyed_and_recorded(fields, tmp_path):
    with jax.default_matmul_precision("default"):
        runs = jo.train(Probe, fields, tmp_path / "a", steps=1)
        runs += jo.train(Probe, fields, tmp_path / "b", steps=1, matmul_precision="highest")
    with jax.default_matmul_precision("highest"):
        runs += jo.train(Probe, fields, tmp_path / "c", steps=1)
    assert [last_row(run)["precise"] for run in runs] == [0, 1, 1]
    assert [RunFolder(run.path).record.options.matmul_precision for run in runs] == ["default", "highest", "highest"]


def test_checkpoints_are_the_policies_of_their_steps(cli, data_file, fields, tmp_path):
    train = "train", "bc", "--data", data_file, *TINY, "--env", "Pendulum-v1", "--eval-episodes", 1
    cli(*train, "--steps", 30, "--keep-every", 10, "--out", tmp_path / "long")
    cli(*train, "--steps", 10, "--out", tmp_path / "short")
    observations = fields["observations"]
    early = jo.load_policy(tmp_path / "short")(observations)
    assert jo.load_policy(tmp_path / "long", step=10)(observations).tolist() == early.tolist()
    assert not np.allclose(jo.load_policy(tmp_path / "long")(observations), early)

    cli("export", tmp_path / "long", "--step", 10, "--out", tmp_path / "policy")
    exported = jax.export.deserialize(bytearray((tmp_path / "policy").read_bytes()))
    np.testing.assert_allclose(exported.call(observations), early, atol=1e-5)
    scores = [
        [run["return_mean"] for run in cli.json("evaluate", *words, "--episodes", 1)["runs"]]
        for words in ([tmp_path / "long", "--step", "all"], [tmp_path / "short"])
    ]
    assert len(set(scores[0])) == 3 and scores[0][:1] == scores[1]
    quick = "--steps", 20, "--hidden", 2, "--estimator", "fqe"
    ranking = cli.json("ope", "policy", tmp_path / "long", "--step", 10, 30, *quick)["ranking"]
    assert sorted(run["path"].rpartition("@")[2] for run in ranking) == ["10", "30"]
    assert "only of 10, 20, 30" in cli.error("evaluate", tmp_path / "long", "--step", 15)


def test_a_warm_start_keeps_the_weights_and_normalisers(fields, tmp_path):
    [first] = jo.train("bc", fields, tmp_path / "first", {"hidden": (4,), "actor_lr": 0.01}, steps=50)
    other = fields | {x: 3 * fields[x] + 1 for x in ("observations", "next_observations")}
    other["actions"] = fields["actions"] / 2
    [second] = jo.train(
        "bc", other, tmp_path / "second", {"hidden": (4,), "actor_lr": 1e-9}, steps=1, init_from=first.path
    )
    before, after = (jo.load_policy(run.path)(fields["observations"]) for run in (first, second))
    np.testing.assert_allclose(after, before, atol=1e-5)
    with pytest.raises(jo.InputError, match="first"):
        jo.train("bc", other, tmp_path / "wider", {"hidden": (5,)}, steps=1, init_from=first.path)
    assert not (tmp_path / "wider").exists()


def test_config_repeats_a_run_and_flags_change_it(cli, data_file, tmp_path):
    flags = "--data", data_file, *TINY, "--steps", 20, "--seeds", 3, "--holdout", 0.2
    cli("train", "bc", *flags, "--out", tmp_path / "a")
    stored = tmp_path / "a/seed-3/config.json"
    cli("train", "bc", "--config", stored, "--out", tmp_path / "b")
    cli("train", "bc", "--config", stored, "--actor-lr", 0.5, "--out", tmp_path / "c")
    first, again, changed = (RunFolder(tmp_path / name / "seed-3").metrics() for name in "abc")
    assert first == again != changed


def test_a_callback_sees_each_row_and_can_pause(fields, tmp_path):
    seen = []

    def callback(progress):
        seen.append((progress.step, progress.metrics["drift"], progress.policy(np.zeros(3)).shape))
        return progress.step == 20

    [run] = jo.train(fragile_agent, fields, tmp_path, steps=50, log_every=10, callback=callback)
    assert (run.status, run.step) == ("unfinished", 20)
    assert seen == [(row["step"], row["drift"], (1,)) for row in RunFolder(run.path).metrics()]


@pytest.mark.parametrize("edited", ["mine.py", "rates.py"])
def test_an_edited_agent_is_refused_its_old_runs_and_a_comment_changes_nothing(cli, fields, tmp_path, edited):
    agent = tmp_path / "mine.py"
    agent.write_text("import rates\n" + FRAGILE.read_text())
    (tmp_path / "rates.py").write_text("RATE = 1\n")
    options = {"steps": 10, "ramp": 5, "env": "Pendulum-v1", "eval_episodes": 1}
    out = tmp_path / "runs/before"
    [first] = jo.train(agent, fields, out, **options)
    code = (tmp_path / edited).read_text()
    (tmp_path / edited).write_text(code + "# a thought\n")
    jo.train(agent, fields, out, seeds=(1,), **options)
    assert len(cli.json("table", tmp_path / "runs")["rows"]) == 1

    (tmp_path / edited).write_text(code + "RATE = 2\n")
    for again in {"steps": 20}, {"seeds": (2,)}:
        with pytest.raises(jo.InputError, match="has changed since it trained"):
            jo.train(agent, fields, out, **options | again)
    assert "own copy" in cli.error("evaluate", first.path, "--agent", agent)
    cli("evaluate", first.path, "--agent", Path(first.path, "code/mine.py"), "--episodes", 1)
    [after] = jo.train(agent, fields, tmp_path / "runs/after", **options)
    assert len(cli.json("table", tmp_path / "runs")["rows"]) == 2
    assert RunFolder(after.path).record.versions["gymnasium"] == gymnasium.__version__


def test_values_far_past_the_rewards_are_a_divergence(cli, fields, tmp_path):
    runs = jo.train(fragile_agent, fields, tmp_path, {"growth": 1.5}, steps=40, seeds=range(4), log_every=10)
    grown = [last_row(run)["critic/q"] > 1000 for run in runs]
    assert any(grown) and not all(grown) and [run.status == "diverged" for run in runs] == grown


def test_a_warm_start_is_refused_other_bounds(fields, tmp_path):
    jo.train("bc", fields, tmp_path / "first", {"hidden": (2,)}, steps=1)
    for data, bounds in (fields, {"action_high": (9,)}), (fields | {"actions": 3 * fields["actions"]}, {}):
        with pytest.raises(jo.InputError, match="bounds"):
            jo.train("bc", data, tmp_path / "second", {"hidden": (2,)}, steps=1, init_from=tmp_path / "first", **bounds)


def test_a_sweep_becomes_a_frame(fields, tmp_path):
    runs = sweep(
        fragile_agent, fields, tmp_path, search=Search({"growth": [0.5, 0.9], "reward_shift": [0, -1]}), steps=2
    )
    for frame in jo.results_frame(runs), jo.results_frame(tmp_path):
        assert sorted(zip(frame.growth, frame.reward_shift, strict=True)) == [(0.5, -1), (0.5, 0), (0.9, -1), (0.9, 0)]


def test_a_sweep_finds_each_datasets_simulator_or_says_that_it_cannot(cli, data_file, tmp_path):
    jo.save_dataset(jo.collect("Pendulum-v1", episodes=1), tmp_path / "swing.hdf5")
    flags = "--steps", 1, "--eval-episodes", 1, "--out", tmp_path / "runs"
    output = cli("sweep", FRAGILE, "--data", tmp_path / "swing.hdf5", data_file, *flags)
    frame = jo.results_frame(tmp_path / "runs").set_index("dataset")
    assert frame.env["swing"] == "Pendulum-v1" and np.isnan(frame.return_mean["data"])
    assert "simulator" in output.err


def test_a_video_needs_no_display(data_file, tmp_path):
    import imageio_ffmpeg

    jo.train("bc", data_file, tmp_path / "run", {"hidden": (2,)}, steps=1)
    command = "evaluate", tmp_path / "run", "--env", "Pendulum-v1", "--episodes", "1", "--video", tmp_path / "a.mp4"
    headless = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    subprocess.run([sys.executable, "-m", "jaxrl_offline", *command], env=headless, check=True, capture_output=True)
    _, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "a.mp4"))
    assert len(frames) >= 200 and frames[0] != frames[5]


def test_the_offset_is_added_to_the_deviation_that_divides_observations(fields, tmp_path):
    fields |= {"observations": np.tile([[3.0], [7.0]], (100, 3)), "next_observations": np.zeros((200, 3))}
    [run] = jo.train(Probe, fields, tmp_path, steps=1, std_offset=6.0)
    assert last_row(run)["largest"] == pytest.approx(2 / (2 + 6))
