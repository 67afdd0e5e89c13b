"""Plain float64 networks and densities, and a harness that holds one agent update against them."""

import contextlib
import dataclasses
from unittest import mock

import jax
import numpy as np
from scipy.stats import norm

from jaxrl_offline.agents import Batch, Spec

OBSERVATION, ACTION, ROWS = 3, 2, 5
SPEC = Spec(OBSERVATION, ACTION, transitions=ROWS, steps=100)


def mlp(params, *inputs):
    x = np.concatenate(inputs)
    for depth in range(sum(name.startswith("kernel") for name in params) - 1):
        x = np.maximum(x @ params[f"kernel_{depth}"] + params[f"bias_{depth}"], 0)
        if norm_params := params.get(f"norm_{depth}"):
            x = (x - x.mean()) / np.sqrt(x.var() + 1e-6) * norm_params["scale"] + norm_params["bias"]
    return x @ params["kernel_out"] + params["bias_out"]


def members(params):
    return [jax.tree.map(lambda value, i=i: value[i], params) for i in range(len(params["bias_out"]))]


def q_values(params, observation, action):
    return np.array([mlp(member, observation, action)[0] for member in members(params)])


def td_errors(update, params, targets):
    return np.mean([(q_values(params, s, a) - targets[i]) ** 2 for i, (s, a, *_) in update.rows], axis=0)


def mean_and_std(params, observation):
    mean, log_std = np.split(mlp(params, observation), 2)
    slope, intercept = params.get("log_std_line", (1, 0))
    log_std = slope * log_std + intercept
    return mean, np.exp(np.clip(log_std, -5, 2))


def squashed_log_prob(params, observation, action):
    mean, std = mean_and_std(params, observation)
    return np.sum(norm.logpdf(np.arctanh(action), mean, std) - np.log(1 - action**2))


def squashed_draw(params, observation, noise):
    mean, std = mean_and_std(params, observation)
    action = np.tanh(mean + std * noise)
    return action, squashed_log_prob(params, observation, action)


def gaussian_kl(params, other, observation):
    (mean, std), (other_mean, other_std) = mean_and_std(params, observation), mean_and_std(other, observation)
    return np.sum(np.log(other_std / std) + (std**2 + (mean - other_mean) ** 2) / (2 * other_std**2) - 0.5)


def to_float64(tree):
    return jax.tree.map(lambda x: np.asarray(x, np.float64 if np.asarray(x).dtype.kind == "f" else None), tree)


@dataclasses.dataclass
class Update:
    """One update in float32, with its inputs, outputs and random draws (in order of use) in float64."""

    before: object
    after: object
    metrics: dict
    batch: Batch
    noise: list

    @property
    def rows(self):
        return list(enumerate(zip(*self.batch[:5], strict=True)))

    def expect(self, metric, value):
        np.testing.assert_allclose(self.metrics[metric], value, rtol=2e-4, atol=2e-5, err_msg=metric)

    def gradient(self, learner):
        """Optimisers start at zero, so their first moment is a known multiple of the gradient."""
        optimizer = getattr(self.after, learner).optimizer
        return jax.tree.map(lambda m: 10 * m, optimizer.mu) if hasattr(optimizer, "mu") else optimizer.trace

    def expect_gradient(self, learner, loss):
        """The learner followed the gradient of `loss` alone, so nothing leaked through a stopped path."""
        params, rng = getattr(self.before, learner).params, np.random.default_rng(1)
        for _ in range(3):
            way = jax.tree.map(lambda p: rng.normal(size=p.shape), params)
            plus, minus = (jax.tree.map(lambda p, w, h=h: p + h * w, params, way) for h in (1e-6, -1e-6))
            slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, self.gradient(learner), way)))
            np.testing.assert_allclose(slope, (loss(plus) - loss(minus)) / 2e-6, rtol=1e-3, atol=1e-4)

    def expect_td_gradient(self, targets, learner="critic"):
        self.expect_gradient(learner, lambda params: td_errors(self, params, targets).sum())

    def expect_cloning_gradient(self, learner):
        self.expect_gradient(learner, lambda p: -np.mean([squashed_log_prob(p, s, a) for _, (s, a, *_) in self.rows]))

    def expect_polyak(self, rate, name="critic", lagged=False):
        """A lagged target follows the network from before its step."""
        old, new = getattr(self.before, f"target_{name}"), getattr(self.before if lagged else self.after, name).params
        expected = jax.tree.map(lambda target, online: (1 - rate) * target + rate * online, old, new)
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), getattr(self.after, f"target_{name}"), expected
        )


@contextlib.contextmanager
def noise_from(draws):
    """Every draw of an agent's noise becomes `draws(draw, key, shape)`."""
    with mock.patch("jaxrl_offline.nn.noise", draws), mock.patch("jaxrl_offline.nn.fast_paths.noise", draws):
        yield


def one_update(module, spec=SPEC, state=None, batch=None, drawn=lambda batch: batch, **settings):
    """Updates an agent whose parameters, targets and multipliers are all random and different.

    `drawn` turns the batch into what the agent's sampler would give.
    """
    config = module.Config(hidden=(6, 5), **settings)
    agent = module.make(config, spec)
    rng, noise = np.random.default_rng(0), []

    def random_like(path, leaf):
        if "optimizer" in jax.tree_util.keystr(path) or leaf.dtype.kind != "f":
            return np.zeros(leaf.shape, leaf.dtype)
        return np.asarray(rng.normal(0, 0.4, leaf.shape), np.float32)

    before = jax.tree.map_with_path(random_like, jax.eval_shape(agent.init, jax.random.key(0)))._replace(**state or {})
    batch = Batch(
        observation=np.float32(rng.normal(size=(ROWS, OBSERVATION))),
        action=np.float32(rng.uniform(-0.9, 0.9, (ROWS, ACTION))),
        reward=np.float32(rng.normal(size=ROWS)),
        next_observation=np.float32(rng.normal(size=(ROWS, OBSERVATION))),
        terminal=np.float32([0, 1, 0, 0, 0]),
        last=np.float32([0, 1, 0, 1, 0]),
        row=np.array([3, 0, 4, 1, 1]),
    )._replace(**batch or {})
    batch = batch._replace(discount=getattr(config, "discount", 1) * (1 - batch.terminal), weight=np.ones(ROWS, "f"))

    def recorded(draw, key, shape):
        noise.append(np.float32({jax.random.normal: rng.normal, jax.random.uniform: rng.uniform}[draw](size=shape)))
        return jax.numpy.asarray(noise[-1])

    with noise_from(recorded):
        after, metrics = jax.jit(agent.update)(jax.random.key(0), before, drawn(batch))
    return Update(*to_float64((before, after, metrics, batch, noise)))


NEXT_ACTION = {"next_action": np.float32(np.random.default_rng(3).uniform(-1, 1, (5, 2)))}


def forward_view(reward, terminal, last, next_value, discount, lam):
    """Each return as the weighted sum of its n-step returns."""
    returns = []
    for start in range(len(reward)):
        total, rewards = 0.0, 0.0
        for n, t in enumerate(range(start, len(reward))):
            rewards += discount**n * reward[t]
            n_step = rewards + discount ** (n + 1) * (1 - terminal[t]) * next_value[t]
            total += lam**n * (1 if last[t] else 1 - lam) * n_step
            if last[t]:
                break
        returns.append(total)
    return np.array(returns)
