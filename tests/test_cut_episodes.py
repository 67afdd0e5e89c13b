"""Episodes that were cut off: their last rows, their stored successors, and what is guessed to follow them."""

import jax
import numpy as np
import pandas as pd
import pytest
from small_logs import vector_log

import jaxrl_offline as jo
from jaxrl_offline.data import samplers
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.problem import Problem


def sampled(steps):
    return lambda env: [env.action_space.sample() for _ in range(steps)]


def test_frozen_lakes_false_steps_are_left_out():
    log = vector_log("FrozenLake-v1", "NextStep", sampled(1200))
    false_steps = (log["terminals"] | log["timeouts"])[:-1].sum()
    data = jo.load_dataset(log)
    assert false_steps > 100 and len(data.usable) == 1200 - false_steps
    assert not data.steps.observation[data.episode_starts].any()


def test_a_truncation_does_not_bootstrap_from_the_next_reset():
    log = vector_log("Pendulum-v1", "SameStep", sampled(1000), max_episode_steps=50)
    np.testing.assert_array_equal(jo.load_dataset(log).usable[:-1], ~log["timeouts"][:-1])


def test_successors_that_contradict_the_rows_are_named(fields):
    wrong = {"own observation": fields["observations"], "never the next row's": fields["next_observations"] * [1, 1, 9]}
    for cause, successors in wrong.items():
        with pytest.raises(jo.InputError, match=f"next_observations, row .*{cause}"):
            jo.load_dataset(fields | {"next_observations": successors})


def test_successors_with_fewer_digits_cut_nothing(fields):
    log = fields | {"next_observations": fields["next_observations"].round(3)}
    del log["timeouts"]
    assert jo.load_dataset(log).episode_lengths.tolist() == [50] * 4


def test_dt_sees_a_score_on_the_last_row(tmp_path):
    action = np.repeat(np.random.default_rng(0).choice([-0.8, 0.8], 200), 5)
    step = np.arange(1000) % 5
    data = jo.Dataset.from_arrays(1.0 * step, action[:, None], action * (step == 4), step < 0, step == 4)
    jo.train("dt", data, tmp_path, {"hidden": (16,), "context": 5, "actor_lr": 0.01, "dropout": 0.0}, steps=200)
    for target in -0.8, 0.8:
        policy = jo.load_policy(tmp_path).with_settings(target_return=target)
        assert policy.step(policy.start(), np.zeros(1))[0] == pytest.approx(target, abs=0.1)


def test_survivors_are_kept_with_those_who_convert():
    rng = np.random.default_rng(0)
    converts = rng.random(4000) < 0.19
    cut = ~converts & (np.arange(4000) % 3 == 2)
    data = jo.Dataset.from_arrays(rng.normal(size=4000), rng.integers(2, size=4000), 1.0 * converts, converts, cut)
    assert Problem.create(data, Options()).replay.transitions.reward.mean() == pytest.approx(converts.mean())


def test_a_chunks_filler_is_not_imitated(tmp_path):
    rng = np.random.default_rng(0)
    data = jo.Dataset.from_arrays(np.zeros(2000), np.full((2000, 1), 0.5), np.ones(2000), rng.random(2000) < 0.2)
    bounds = {"action_low": (-1,), "action_high": (1,)}
    chunk = samplers.chunks(jax.random.key(0), Problem.create(data, Options(**bounds)).replay, 500, 5, 0.9)
    np.testing.assert_array_equal(chunk.action_weight, chunk.action == 0.5)
    config = {"hidden": (32, 32), "chunk": 5, "actor_lr": 0.01, "act_samples": 1}
    jo.train("ifql", data, tmp_path, config, steps=600, **bounds)
    policy = jo.load_policy(tmp_path)
    memory = policy.start(100)
    for _ in range(5):
        action, memory = policy.step(memory, np.zeros((100, 1)))
        assert np.mean(np.abs(action - 0.5) > 0.25) < 0.05
        memory = policy.observe(memory, action, np.ones(100))


def test_a_verdict_that_hangs_on_the_horizon_is_a_question(cli, tmp_path):
    """Treating costs 1, and earns 1.3 at the next visit, which the third never has."""
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=(1500, 3))
    treated = np.pad(action[:, :-1], [(0, 0), (1, 0)])
    reward = 1.3 * treated - action + rng.normal(0, 0.1, action.shape)
    table = {"obs_0": treated, "action": action, "reward": reward, "episode": np.arange(4500) // 3}
    table = pd.DataFrame({name: x.ravel() for name, x in table.items()}).assign(terminal=0, propensity=0.5)
    table.to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "treat.py").write_text("import numpy as np\npolicy = lambda x: np.ones(len(x), int)\n")
    command = "ope", "policy", tmp_path / "treat.py", "--data", tmp_path / "log.csv", "--discount", 0.9
    command += "--steps", 1500, "--hidden", 16
    asked = cli.json(*command)
    assert asked["verdict"] == "untrusted" and "pass --horizon 3" in asked["verdict_details"]["causes"][0]
    assert [cli.json(*command, "--horizon", x)["verdict"] for x in (3, "unlimited")] == ["worse", "better"]
