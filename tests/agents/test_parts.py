"""A stock agent takes its networks, optimisers and extra loss terms from flags or from a few lines."""

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from small_logs import numbered

import jaxrl_offline as jo
from jaxrl_offline import nn, settings
from jaxrl_offline.agents import Replay, Spec, bc, iql, registry, td3bc
from jaxrl_offline.data import Box
from jaxrl_offline.data.scaling import Scaler

pytestmark = pytest.mark.quick_compilation

KEY = jax.random.key(0)
DATA = numbered([(5, True), (5, False)], stored_successors=True)
SPEC = Spec(1, 1, transitions=10, steps=10, longest_episode=5)
NETWORKS = dict.fromkeys(registry.FOR_EPISODES, "actor critic") | {
    "bc": "actor",
    "dt": "actor",
    "iql": "actor critic value",
    "bear": "actor critic encoder decoder",
    "fql": "flow actor critic",
    "ifql": "flow critic value",
    "optidice": "actor value advantage",
}


class Own(linen.Module):
    outputs: int

    @linen.compact
    def __call__(self, *inputs):
        x = linen.Dropout(0.5, deterministic=not self.has_rng("dropout"))(jnp.concatenate(inputs, -1))
        return linen.Dense(self.outputs, name="own")(x)


def replay():
    return Replay.create(DATA, Scaler.fit(DATA, Box.of([0], [15])))


def small(name, **flags):
    definition = registry.find(name)
    sizes = {"hidden": (4,), "batch_size": 8, "vae_hidden": (4,), "context": 2, "rollouts": 4, "value_steps": 1}
    known = settings.types_of(definition.Config)
    return definition, definition.Config(**{name: x for name, x in sizes.items() if name in known} | flags)


def one_step(agent, config):
    state = agent.init(KEY)
    rows = replay()
    refreshed = agent.refresh(state, rows._replace(discount=0.9)) if agent.refresh else state
    return state, *agent.update(KEY, refreshed, agent.sample(KEY, rows, config))


@pytest.mark.slow_except("iql", "cql", "td3bc")
@pytest.mark.parametrize("name", registry.FOR_EPISODES)
def test_every_network_takes_a_module_an_optimiser_and_a_loss(name):
    definition, config = small(name)
    fields = jax.eval_shape(definition.make(config, SPEC).init, KEY)._asdict()
    trained = [x for x, own in fields.items() if isinstance(own, nn.Learner) and not x.startswith("log_")]

    @jax.jit
    def step(pulls):
        def pull_on(field):
            return lambda key, networks, batch: pulls[field] * optax.tree.sum(getattr(networks, field).params)

        changes = {
            "networks": dict.fromkeys(NETWORKS[name].split(), Own),
            "optimizers": dict.fromkeys(trained, lambda rate: optax.sgd(1e-3)),
            "losses": {field: pull_on(field) for field in trained},
        }
        return one_step(definition.make(config, SPEC, **changes), config)

    none = dict.fromkeys(trained, 0.0)
    before, plain, _ = step(none)
    for field in trained:
        assert "own" in str(jax.tree.structure(getattr(before, field).params))
        _, pulled, metrics = step(none | {field: 0.125})
        moved = optax.tree.sub(getattr(pulled, field).params, getattr(plain, field).params)
        moved = np.concatenate([x.ravel() for x in jax.tree.leaves(moved)])
        if name != "dt":  # which clips its gradient
            assert moved == pytest.approx(-0.125e-3, abs=1e-6)
        assert moved.mean() < 0
        assert f"{field}/extra_loss" in metrics or (name, field) == ("awr", "critic")


def test_an_extra_loss_sees_the_other_networks_and_logs_its_metrics():
    def gap(key, networks, batch):
        q = networks.target_critic(batch.observation, networks.actor(batch.observation))
        return 2 * q.mean(), {"q": q.mean()}

    _, config = small("td3bc", policy_delay=1)
    agent = td3bc.make(config, SPEC, losses={"actor": gap})
    before, _, metrics = jax.jit(lambda: one_step(agent, config))()
    observation = agent.sample(KEY, replay(), config).observation
    q = float(agent.q_values(before, observation, agent.act(KEY, before, observation)).mean())
    assert [metrics["actor/extra/q"], metrics["actor/extra_loss"]] == pytest.approx([q, 2 * q], rel=1e-4)


@pytest.mark.parametrize("decay", ["cosine", "linear"])
def test_the_flags_give_optaxs_clipped_and_scheduled_adamw(decay):
    flags = {"weight_decay": 0.3, "max_gradient_norm": 0.01, "lr_schedule": decay, "lr_warmup_steps": 4}
    _, config = small("bc", actor_lr=0.1, **flags)
    falling = optax.cosine_decay_schedule(0.1, 6) if decay == "cosine" else optax.linear_schedule(0.1, 0, 6)
    schedule = optax.join_schedules([optax.linear_schedule(0.025, 0.1, 3), falling], [4])
    reference = optax.chain(optax.clip_by_global_norm(0.01), optax.adamw(schedule, weight_decay=0.3))
    agents = bc.make(config, SPEC), bc.make(small("bc")[1], SPEC, optimizers={"actor": lambda rate: reference})
    batch = replay().sample(KEY, 8)

    def trained(agent):
        steps = jax.lax.scan(lambda state, _: agent.update(KEY, state, batch), agent.init(KEY), length=12)
        return steps[0].actor.params

    ours, theirs = map(trained, agents)
    assert ours["kernel_0"] == pytest.approx(np.asarray(theirs["kernel_0"]), abs=1e-5)
    assert ours["bias_out"] == pytest.approx(np.asarray(theirs["bias_out"]), abs=1e-5)


def test_a_delayed_actors_schedule_ends_with_the_run():
    _, config = small("td3bc", lr_schedule="linear", actor_lr=1.0)
    rates = {"actor": lambda rate: optax.stateless(lambda grads, params: optax.tree.full_like(grads, rate))}
    agent = td3bc.make(config, SPEC, optimizers=rates)
    batch = agent.sample(KEY, replay(), config)
    state, _ = jax.lax.scan(lambda state, _: agent.update(KEY, state, batch), agent.init(KEY), length=10)
    assert state.actor.params["bias_out"] == pytest.approx(1 + 0.8 + 0.6 + 0.4 + 0.2)


@pytest.mark.parametrize("name", [x for x, agent in registry.FOR_EPISODES.items() if hasattr(agent.Config, "n_step")])
def test_n_step_batches_sum_the_rewards_that_follow(name):
    definition, config = small(name, n_step=3, discount=0.5)
    batch = definition.make(config, SPEC).sample(KEY, replay(), config)
    for row, reward, discount in zip(*map(np.asarray, (batch.row, batch.reward, batch.discount)), strict=True):
        ahead = DATA.steps.reward[row : min(row + 3, row // 5 * 5 + 5)]
        assert reward == pytest.approx(ahead @ 0.5 ** np.arange(len(ahead)))
        assert discount == (0 if 2 <= row < 5 else 0.5 ** len(ahead))


def test_a_residual_network_adds_each_later_layers_input(rng):
    network = nn.mlp([2], nn.Layers((3, 3, 3), "tanh", init="torch", residual=True), 1)
    weights = jax.tree.map(np.float64, params := network.init(KEY))
    x = rng.normal(size=(4, 2))
    hidden = np.tanh(x @ weights["kernel_0"] + weights["bias_0"])
    for depth in 1, 2:
        hidden = hidden + np.tanh(hidden @ weights[f"kernel_{depth}"] + weights[f"bias_{depth}"])
    assert network(params, x) == pytest.approx(hidden @ weights["kernel_out"] + weights["bias_out"], abs=1e-5)


def test_a_module_gets_broadcast_rows_and_drops_units_only_with_a_key(rng):
    critics = nn.critics(3, 2, nn.Layers((), module=Own), count=2)
    params = critics.init(KEY)
    observation, action = rng.normal(size=(4, 3)), rng.normal(size=(5, 4, 2))
    kernel = np.asarray(params["own"]["kernel"])[..., 0]
    exact = (observation @ kernel[:, :3].T + action @ kernel[:, 3:].T).transpose(2, 0, 1)
    assert critics(params, observation, action) == pytest.approx(exact, abs=1e-5)
    assert critics(params, observation, action, key=KEY) != pytest.approx(exact, abs=0.1)


def test_a_module_of_nnx_trains_loads_and_exports(data_file, tmp_path):
    class Linear:
        Config = bc.Config

        def make(config, spec):
            return bc.make(
                config, spec, networks={"actor": lambda outputs: nnx.bridge.to_linen(nnx.Linear, 3, outputs)}
            )

    [run] = jo.train(Linear, data_file, tmp_path / "run", steps=3, action_low=(-2,), action_high=(2,))
    policy = jo.load_policy(run.path, Linear)
    weights = policy.state.actor.params
    assert policy(policy.scaler.observation_mean) == pytest.approx(2 * np.tanh(weights["bias"]), abs=1e-6)
    assert np.all(weights["bias"] != 0)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"network": {}}, "no keyword 'network'"),
        ({"networks": {"critics": Own}}, "has no 'critics'. It has actor, value, critic"),
        ({"losses": {"q": None}}, "has no 'q'"),
        ({"optimizers": {"actor": optax.adam(0.1)}}, "a function of the learning rate"),
        ({"networks": {"actor": Own(1)}}, "Give the class Own"),
        ({"networks": {"actor": lambda outputs: Own(7)}}, r"must return the shape \(1, 1\), not \(1, 7\)"),
        ({"networks": {"actor": lambda outputs: linen.BatchNorm(False)}}, "keeps batch_stats"),
    ],
)
def test_a_change_that_would_be_lost_is_refused(changes, message):
    with pytest.raises(jo.InputError, match=message):
        jax.eval_shape(iql.make(iql.Config(), SPEC, **changes).init, KEY)


def test_a_variant_keeps_its_agents_presets(cli, data_file, tmp_path):
    (tmp_path / "mine.py").write_text("from jaxrl_offline.agents.iql import Config, make\n")
    flags = "--data", data_file, "--preset", "antmaze-umaze-v2", "--env", "none", "--steps", 1, "--hidden", 2
    [run] = cli.json("train", tmp_path / "mine.py", *flags, "--out", tmp_path / "run")["runs"]
    record = jo.training.RunFolder(run["path"]).record
    assert (record.config["expectile"], record.options.reward_shift, record.stock) == (0.9, -1, "iql")

    from jaxrl_offline.experiments.benchmarks import paper_tables

    assert paper_tables.preset_of(record, "antmaze-umaze-v2").options["reward_shift"] == -1
