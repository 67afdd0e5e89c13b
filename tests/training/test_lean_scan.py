"""An accelerator's loop takes the steps of the plain one, and leaves the device alone."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from comparing import assert_close

import jaxrl_offline as jo
from jaxrl_offline import settings
from jaxrl_offline.agents import registry
from jaxrl_offline.nn import fast_paths
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.training import lean_scan, scoring
from jaxrl_offline.training.loop import Loop, stack
from jaxrl_offline.training.problem import Options, Problem

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def odd_step(state, number):
    """With arrays that stay, swap, turn constant, are large or are only drawn, and metrics of every origin."""
    key = jax.random.fold_in(jax.random.key(0), number)
    large = jax.random.normal(key, (70_000,))
    drawn = jax.random.uniform(jax.random.fold_in(key, 1), (3,))
    new = state | {"a": state["b"], "b": state["a"] * drawn + state["still"], "flag": ~state["flag"], "drawn": drawn}
    new |= {"count": state["count"] - 3, "large": state["large"] + large, "constant": 2.0}
    return new, {"early": drawn.sum(), "old": state["a"][0], "new": new["b"].std(), "none": 1.0, "number": number}


@pytest.mark.parametrize("costly_metric", [False, True])
def test_a_lean_scan_equals_a_plain_one(costly_metric):
    def step(state, number):
        state, metrics = odd_step(state, number)
        return state, metrics | ({"large": state["large"].max()} if costly_metric else {})

    state = {
        "a": jnp.arange(3.0),
        "b": jnp.ones(3),
        "still": jnp.ones(3),
        "drawn": jnp.zeros(3),
        "flag": jnp.array(True),
    }
    state |= {"count": jnp.int32(2**30 + 1), "large": jnp.zeros(70_000), "constant": jnp.float32(0)}
    lean, plain = (
        jax.jit(scan, static_argnums=0)(step, state, jnp.arange(5)) for scan in (lean_scan.scan, jax.lax.scan)
    )
    assert_close(lean, plain, rtol=2e-3, atol=2e-5)
    assert lean[0]["count"] == 2**30 - 14


def test_an_agents_callbacks_still_run():
    seen = []

    def step(state, number):
        jax.debug.callback(seen.append, state, ordered=True)
        return state + number, {}

    jax.block_until_ready(lean_scan.scan(step, jnp.int32(0), jnp.arange(4)))
    jax.effects_barrier()
    assert seen == [0, 0, 1, 3]


@pytest.mark.parametrize(
    ("name", "changes", "runs"),
    [
        ("iql", {"dropout": 0.1}, 1),
        ("td3bc", {"policy_delay": 3}, 2),
        ("cql", {"calibrate": True, "action_samples": 2}, 1),
        ("ensemble", {"edac": True, "critics": 2}, 1),
        ("fql", {"chunk": 2}, 1),
    ],
)
@pytest.mark.slow_except("td3bc-changes1-2")
def test_the_accelerators_loop_takes_the_cpus_steps_with_no_implicit_transfer(name, changes, runs, fields, monkeypatch):
    definition = registry.find(name)
    problem = Problem.create(jo.load_dataset(fields), Options(steps=20))
    config = settings.resolve(definition.Config(hidden=(5,), batch_size=8, **changes), 20)
    period = len(definition.make(config, problem.spec).cycle) or 1
    plain = Loop(definition.make, problem.spec, scan_length=1)
    own = plain.by_run((stack([config] * runs), np.arange(runs, dtype=np.uint32)))
    start, active = plain.start(*own, problem.replay), np.ones(runs, bool)
    monkeypatch.setattr(fast_paths, "_on_cpu", lambda: True)
    expected, _ = plain.advance(*own, start, active, problem.replay, 0, 12)

    monkeypatch.setattr(fast_paths, "_on_cpu", lambda: False)
    lean = Loop(definition.make, problem.spec, scan_length=3, period=period)
    carries, _ = lean.advance(*own, start, active, problem.replay, 0, 6)
    with jax.transfer_guard("disallow"):
        carries, _ = lean.advance(*own, carries, active, problem.replay, 6, 6)
    assert_close(carries, expected, rtol=2e-3, atol=2e-5)


def test_scans_begin_only_where_a_cycle_does():
    loop = Loop(None, None, scan_length=10, period=4)
    assert [loop.fitting_steps(*x) for x in [(0, 30), (5, 30), (5, 2), (8, 7)]] == [24, 3, 2, 7]


@pytest.mark.slow
def test_training_goes_on_while_a_stack_is_scored_and_each_score_is_the_policys_own(fields, tmp_path, monkeypatch):
    reached_the_end = threading.Event()
    advance, score = Loop.advance, scoring.Scorer.__call__

    def watched(self, *arguments):
        if sum(arguments[-2:]) == 40:
            reached_the_end.set()
        return advance(self, *arguments)

    def patient(self, entries):
        assert reached_the_end.wait(120)
        with monkeypatch.context() as patch:
            patch.setattr(
                scoring, "scores", lambda *_, **__: pytest.fail("A stack was scored in the trainer's process")
            )
            return score(self, entries)

    monkeypatch.setattr(Loop, "advance", watched)
    monkeypatch.setattr(scoring.Scorer, "__call__", patient)
    options = {"steps": 40, "log_every": 10, "eval_every": 20, "keep_every": 20, "eval_episodes": 2}
    runs = jo.train("bc", fields, tmp_path, hidden=(4,), env="Pendulum-v1", seeds=(0, 1, 2), stack=3, **options)
    for run in runs:
        assert [row["step"] for row in RunFolder(run.path).metrics()] == [10, 20, 30, 40]
        for row in RunFolder(run.path).metrics("eval/return_mean"):
            alone = jo.evaluate(jo.load_policy(run.path, step=row["step"]), "Pendulum-v1", 2, run.seed)
            assert row["eval/return_mean"] == pytest.approx(alone.return_mean, rel=1e-4)
