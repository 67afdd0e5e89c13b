"""Training's options reach the agent and the callback."""

import fragile_agent
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from comparing import last_row
from flax import struct

import jaxrl_offline as jo
from jaxrl_offline.agents import Agent
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.settings import static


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


def test_a_callback_sees_each_row_and_can_pause(fields, tmp_path):
    seen = []

    def callback(progress):
        seen.append((progress.step, progress.metrics["drift"], progress.policy(np.zeros(3)).shape))
        return progress.step == 20

    [run] = jo.train(fragile_agent, fields, tmp_path, steps=50, log_every=10, callback=callback)
    assert (run.status, run.step) == ("unfinished", 20)
    assert seen == [(row["step"], row["drift"], (1,)) for row in RunFolder(run.path).metrics()]


def test_the_offset_is_added_to_the_deviation_that_divides_observations(fields, tmp_path):
    fields |= {"observations": np.tile([[3.0], [7.0]], (100, 3)), "next_observations": np.zeros((200, 3))}
    [run] = jo.train(Probe, fields, tmp_path, steps=1, std_offset=6.0)
    assert last_row(run)["largest"] == pytest.approx(2 / (2 + 6))
