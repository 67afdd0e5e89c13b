"""Five updates of each published implementation, from the same weights, batches and noise, end in the same weights.

The traces were recorded from CORL, D4RL-Evaluations, OfflineRL-Kit and the authors' AWR and FQL, on D4RL's rows.
"""

import json
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import noise_from

import jaxrl_offline as jo
from jaxrl_offline import settings
from jaxrl_offline._util import arrays
from jaxrl_offline.agents import Batch, Replay, Spec, registry
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.experiments.benchmarks import presets

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]

STEPS = 5
TRACES = ["cql", "cql-antmaze", "bear", "awac", "ensemble", "ensemble-sac-n", "iql", "iql-deterministic", "td3bc"]
TRACES += ["rebrac", "fql", "mopo", "mobile"]
# The source's metrics that are sums of ours.
COMBINED = {
    "critic_loss": {"critic/td_error": 3, "critic/penalty": 1},
    "actor_total": {"actor/loss": 1, "actor/overshoot": 5},
}


class Trace:
    def __init__(self, shared, name, **changes):
        self.arrays = dict(np.load(shared / f"reference/traces/{name}.npz"))
        self.settings = json.loads(self.arrays["settings"].item())
        definition = registry.find(self.settings["agent"])
        config = settings.config_of(definition.Config, self.settings["config"] | changes)
        self.discount = getattr(config, "discount", 1)
        sizes = dict(self.settings["spec"])
        self.agent = definition.make(config, Spec(sizes.pop("observation_size"), **sizes))

    def under(self, prefix):
        return {name.removeprefix(prefix): x for name, x in self.arrays.items() if name.startswith(prefix)}

    def first_state(self):
        initial = self.under("initial/")

        def start(name, leaf):
            if name == "step":
                return np.int32(self.settings["first_step"])
            unlisted = np.full(leaf.shape, name.startswith("model/"), leaf.dtype)
            return initial.pop(in_trace(name), unlisted)

        shapes = jax.eval_shape(self.agent.init, jax.random.key(0))
        state = arrays.replaced(shapes, {name: start(name, x) for name, x in arrays.named(shapes).items()})
        assert not initial
        return state

    def batch(self, step):
        fields = {name: x[step] for name, x in self.under("batch/").items()}
        if "known" in fields:
            return Batch(weight=fields.pop("known"), terminal=None, action_weight=1.0, **fields)
        return Batch(discount=self.discount * (1 - fields["terminal"]), weight=np.ones_like(fields["reward"]), **fields)

    def updates(self, state):
        """The state and the metrics after each step."""

        @jax.jit
        def update(state, batch, noise):
            draws = iter(noise)

            def recorded(draw, key, shape):
                given = next(draws)
                assert given.shape == tuple(shape)
                return given

            with noise_from(recorded):
                return self.agent.update(jax.random.key(0), state, batch)

        for step in range(STEPS):
            state, metrics = update(state, self.batch(step), [x[step] for _, x in sorted(self.under("noise/").items())])
            yield state, metrics

    def check_weights(self, order, step, state, field=""):
        ours = {in_trace(name): x for name, x in arrays.named(state).items()}
        theirs = self.under(f"{order}/weights/{field}")
        assert theirs
        for name, values in theirs.items():
            np.testing.assert_allclose(ours[field + name], values[step], rtol=0, atol=2e-6, err_msg=f"{name}, {step}")

    def check_metric(self, order, name, step, metrics):
        ours = sum(weight * metrics.get(part, 0) for part, weight in COMBINED.get(name, {name: 1}).items())
        # The sources take the log of 1 - tanh squared plus a small constant, which shows in their entropies.
        relative = 1e-3 if self.settings["agent"] == "mopo" else 1e-4
        assert ours == pytest.approx(self.arrays[f"{order}/metrics/{name}"][step], rel=relative, abs=1e-6), (name, step)


def in_trace(name):
    return name.replace("/params", "", 1)


@pytest.mark.parametrize("name", TRACES)
def test_an_agent_takes_its_sources_steps(shared, name):
    trace = Trace(shared, name)
    # `aligned` is the source's update with the one change of order that the preset admits.
    order = "aligned" if name == "awac" else "published"
    for step, (state, metrics) in enumerate(trace.updates(trace.first_state())):
        trace.check_weights(order, step, state)
        for metric in trace.under(f"{order}/metrics/"):
            trace.check_metric(order, metric, step, metrics)


def test_awacs_presets_admit_its_other_order():
    for dataset in "hopper-medium-v2", "halfcheetah-random-v2":
        assert "Q is read before its step, not after" in presets.preset("awac", dataset).differences


def test_awr_fits_its_values_and_then_its_policy_to_new_advantages(shared):
    trace = Trace(shared, "awr", value_steps=STEPS)
    log = trace.under("log/")
    flags = log["terminal"], log["last"] & ~log["terminal"]
    data = jo.Dataset.from_arrays(
        log["observation"], log["action"], log["reward"], *flags, log["next_observation"], resets="flags"
    )
    replay = Replay.create(data, Scaler(np.zeros(11), np.ones(11), -np.ones(3), np.ones(3)))
    rows = iter(trace.arrays["batch/row"])
    with jax.disable_jit(), mock.patch.object(Replay, "draw_rows", lambda *_: jnp.asarray(next(rows))):
        fitted = trace.agent.refresh(trace.first_state(), replay)

    trace.check_weights("published", STEPS - 1, fitted, "critic/")
    np.testing.assert_allclose(fitted.advantages, trace.arrays["published/advantages"], atol=1e-5)
    for step, (state, metrics) in enumerate(trace.updates(fitted)):
        trace.check_weights("published", step, state, "actor/")
        trace.check_metric("published", "actor_total", step, metrics)
    mean_error = trace.arrays["published/metrics/critic/td_error"].mean()
    assert metrics["critic/td_error"] == pytest.approx(mean_error, rel=1e-5)
