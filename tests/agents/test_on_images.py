"""Agents learn from frames through one encoder, and their policies see what training saw."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from drift import Drift
from locations import STORED

import jaxrl_offline as jo
from jaxrl_offline.agents import registry
from jaxrl_offline.agents.shared import images
from jaxrl_offline.policy.export import export_policy
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.problem import Problem

WITHOUT = ("awr", "abm", "mopo", "combo", "mobile", "dt", "optidice", "tree", "drlearner")
TINY = {"hidden": (8,), "batch_size": 4}
SETTINGS = {"ensemble": {"edac": True, "critics": 3}, "crl": {"latent_size": 8}, "qrl": {"latent_size": 8}}


def filmed(discrete=True, with_vector=False):
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=(60, 6, 7, 3), dtype=np.uint8)
    observations = {"camera": frames, "speed": 5 + rng.normal(size=(60, 2))} if with_vector else frames
    actions = rng.integers(3, size=60) if discrete else rng.uniform(-1, 1, (60, 2))
    return observations, jo.Dataset.from_arrays(observations, actions, rng.random(60), np.arange(60) % 10 == 9)


def encoders_in(state):
    paths = (jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(state))
    return {path.split(".")[1].split("[")[0] for path in paths if "image_encoder" in path}


@pytest.mark.slow_except("td3bc", "hiql")
@pytest.mark.quick_compilation
@pytest.mark.parametrize("name", [name for name in registry.BUILT_IN if name not in WITHOUT])
def test_an_agent_has_one_encoder_which_learns(name):
    problem = Problem.create(filmed(name == "bcq", with_vector=True)[1], Options(augment=True, frame_stack=2))
    config = registry.BUILT_IN[name].Config(**TINY | SETTINGS.get(name, {}))
    agent = registry.BUILT_IN[name].make(config, problem.spec)

    @jax.jit
    def before_and_after(key, replay):
        state = agent.init(key)
        seen = replay.take(jnp.arange(2)).observation
        action = agent.act(key, state, jo.agents.WithGoal(seen, seen) if agent.needs_goal else seen)
        return state, agent.update(key, state, agent.sample(key, replay, config))[0], action

    before, after, action = before_and_after(jax.random.key(0), problem.replay)
    [field] = {own for own in encoders_in(before) if not own.startswith("target")}
    assert field in (agent.policy_fields or [field]) and len(action) == 2
    old, new = (getattr(state, field).params["image_encoder"]["0"]["_Conv_0"]["kernel"] for state in (before, after))
    assert np.isfinite(new).all() and np.mean(old != new) > 0.5


@pytest.mark.parametrize("name", WITHOUT)
def test_the_others_refuse_before_they_make_a_folder(name, tmp_path):
    with pytest.raises(jo.InputError, match="vectors"):
        jo.train(name, filmed(discrete=False)[1], tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.mark.quick_compilation
def test_the_encoders_gradient_is_that_of_the_critics_loss_alone():
    """With plain descent and no future, a step must be the gradient of the squared error to the reward."""
    problem = Problem.create(filmed(discrete=False)[1], Options())
    config = jo.agents.td3bc.Config(**TINY, discount=0.0, critic_lr=1.0, actor_lr=1.0, weight_init="torch")
    agent = jo.agents.td3bc.make(config, problem.spec, optimizers={"critic": optax.sgd, "actor": optax.sgd})

    @jax.jit
    def step_and_gradient(key, replay):
        state = agent.init(key)
        batch = agent.sample(key, replay, config)

        def loss(params):
            q = agent.q_values(
                state._replace(critic=state.critic._replace(params=params)), batch.observation, batch.action
            )
            return jnp.mean((q - batch.reward) ** 2, axis=1).sum()

        step = jax.tree.map(jnp.subtract, state.critic.params, agent.update(key, state, batch)[0].critic.params)
        return step["image_encoder"], jax.grad(loss)(state.critic.params)["image_encoder"]

    step, gradient = map(jax.tree.leaves, step_and_gradient(jax.random.key(0), problem.replay))
    for own, expected in zip(step, gradient, strict=True):
        assert np.abs(expected).max() > 1e-4
        np.testing.assert_allclose(own, expected, atol=1e-6)


def test_shifts_are_crops_of_the_padded_image_and_reach_every_offset(rng):
    image = rng.integers(256, size=(42, 50, 2), dtype=np.uint8)
    padded = np.pad(image, ((2, 2), (2, 2), (0, 0)), mode="edge")
    crops = {padded[i : i + 42, j : j + 50].tobytes() for i in range(5) for j in range(5)}
    shifted = jax.jit(images.random_shifts)(jax.random.key(0), np.tile(image, (300, 1, 1, 1)))
    assert {own.tobytes() for own in np.asarray(shifted)} == crops


@pytest.mark.slow
def test_a_policy_and_its_export_see_the_stacks_that_training_saw(tmp_path):
    observations, data = filmed(discrete=False, with_vector=True)
    jo.train("bc", data, tmp_path / "run", steps=2, frame_stack=3, weight_init="torch", **TINY)
    policy = jo.load_policy(tmp_path / "run")
    problem = Problem.create(data, Options(frame_stack=3))
    agent = jo.agents.bc.make(jo.agents.bc.Config(**TINY), problem.spec)
    seen = problem.replay.take(jnp.arange(4)).observation
    expected = problem.scaler.user_action(jax.jit(agent.act)(None, policy.state, seen))

    exported = export_policy(policy, tmp_path / "policy.jaxexport")
    memory = policy.start()
    held = jax.tree.leaves(policy.start(1))
    for row in range(4):
        own = {"camera": observations["camera"][row], "speed": np.float32(observations["speed"][row])}
        action, memory = policy.step(memory, own | {"camera": np.moveaxis(own["camera"], -1, 0) / 255})
        history = np.array([row == 0]), np.zeros((1, 2), np.float32), np.zeros(1, np.float32), *held
        [of_export], held = exported.call(jax.tree.map(lambda x: x[None], own), history)
        np.testing.assert_allclose([action, of_export], [expected[row]] * 2, atol=1e-5)
    with pytest.raises(jo.InputError, match=r"camera must be images of shape \(6, 7, 3\)"):
        policy(own | {"camera": own["camera"][..., :2]})


@pytest.mark.slow
def test_a_run_on_frames_resumes_exactly_exports_to_onnx_and_is_not_judged(cli, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    frames, data = filmed()
    jo.save_dataset(data, file := tmp_path / "log.hdf5")
    train = (
        "train",
        "cql",
        "--data",
        file,
        "--quantiles",
        5,
        "--target-every",
        3,
        "--augment",
        "--holdout",
        0.3,
        "--hidden",
        8,
    )
    for out, steps in ("whole", 8), ("parts", 4), ("parts", 8):
        cli(*train, "--batch-size", 4, "--steps", steps, "--out", tmp_path / out)
    whole, parts = (jo.load_policy(tmp_path / out) for out in ("whole", "parts"))
    np.testing.assert_array_equal(whole.probs(frames), parts.probs(frames))

    cli("export", tmp_path / "whole", "--format", "onnx", "--out", tmp_path / "policy.onnx")
    [actions] = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": frames})
    np.testing.assert_array_equal(actions, whole(frames))
    assert "needs vectors" in cli.error("ope", "policy", tmp_path / "whole", "--data", file)


def test_a_stored_run_on_frames_plays_as_it_did():
    assert jo.evaluate(jo.load_policy(STORED / "run-v3-images"), Drift, episodes=32).return_mean == 1


def test_flags_for_images_are_refused_without_any(data_file, cli, tmp_path):
    assert "has no images" in cli.error("train", "bc", "--data", data_file, "--out", tmp_path / "run", "--augment")


@pytest.mark.slow_except("cql")
@pytest.mark.parametrize(
    ("name", "frames", "best"),
    [("cql", 2, 1), ("quantiles", 2, 1), ("bcq", 2, 1), ("one frame", 1, 0.5)],
    ids=["cql", "quantiles", "bcq", "one frame"],
)
def test_two_frames_reach_the_optimum_where_one_cannot(name, frames, best, tmp_path):
    data = dataclasses.replace(jo.collect(Drift, episodes=1500), source="drift")
    own = {} if name == "bcq" else {"cql_weight": 0.1, "quantiles": 10 if name == "quantiles" else None}
    settings = {"hidden": (64,), "batch_size": 64, "critic_lr": 3e-3, "target_every": 100, "discount": 0.9, **own}
    jo.train("bcq" if name == "bcq" else "cql", data, tmp_path, steps=2000, frame_stack=frames, **settings)
    found = jo.evaluate(jo.load_policy(tmp_path), Drift, episodes=200).return_mean
    assert found == 1 if best == 1 else found < best + 3 * 0.5 / 200**0.5
