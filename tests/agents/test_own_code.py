"""A run records the code that it runs, and different code is never taken for the same."""

import functools
import importlib
import os
import sys

import flax.linen as linen
import jax
import optax
import pytest
from comparing import last_row

import jaxrl_offline as jo
from jaxrl_offline import sweeps
from jaxrl_offline.agents import bc
from jaxrl_offline.agents.code_hash import code_hash

AGENT = """
import lab_constants
from jaxrl_offline.agents import bc

Config = bc.Config


def make(config, spec):
    return bc.make(config, spec, losses={"actor": lambda *_: jax.numpy.float32(lab_constants.EXTRA)})


import jax
"""
SMALL = {"hidden": (2,), "steps": 1, "env": "none"}


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def write(extra, folder=tmp_path):
        folder.mkdir(exist_ok=True)
        (folder / "lab_agent.py").write_text(AGENT)
        (folder / "lab_constants.py").write_text(f"EXTRA = {extra}\n")
        return str(folder / "lab_agent.py")

    yield write
    for name in "lab_agent", "lab_constants":
        sys.modules.pop(name, None)


def assert_ran_and_recorded(run, extra):
    assert last_row(run)["actor/extra_loss"] == extra
    with open(f"{run.path}/code/lab_constants.py") as copy:
        assert copy.read() == f"EXTRA = {extra}\n"


def test_a_helper_that_was_edited_or_lies_elsewhere_is_imported_again(lab, data_file, tmp_path):
    for extra, folder in (1, tmp_path), (2, tmp_path), (3, tmp_path / "other"), (2, tmp_path):
        [run] = jo.train(lab(extra, folder), data_file, tmp_path / f"run-{extra}", **SMALL)
        assert_ran_and_recorded(run, extra)


def test_a_sweep_keeps_its_code_while_the_files_are_edited(lab, data_file, tmp_path):
    [job] = sweeps.plan(lab(1), data_file, tmp_path / "sweep", **SMALL)
    lab(22)
    elsewhere = sweeps.Job(**vars(job) | {"as_planned": None})
    with pytest.raises(jo.InputError, match="code changed after the sweep was planned"):
        elsewhere.run()
    job.run()
    assert_ran_and_recorded(job.results()[0], 1)


def test_a_module_that_was_edited_after_its_import_must_be_reloaded(lab, data_file, tmp_path):
    sys.path.insert(0, os.path.dirname(lab(1)))
    module = importlib.import_module("lab_agent")
    lab(22)
    with pytest.raises(jo.InputError, match=r"lab_constants\.py was edited after it was imported"):
        jo.train(module, data_file, tmp_path / "run", **SMALL)
    importlib.reload(module.lab_constants)
    assert_ran_and_recorded(jo.train(module, data_file, tmp_path / "run", **SMALL)[0], 22)


def variant(optimizer=optax.sgd, activation=jax.nn.relu, width=2):
    class Network(linen.Module):
        outputs: int

        @linen.compact
        def __call__(self, observation):
            return linen.Dense(self.outputs)(activation(linen.Dense(width)(observation)))

    class Variant:
        Config = bc.Config

        def make(config, spec):
            return bc.make(config, spec, networks={"actor": Network}, optimizers={"actor": optimizer})

    return Variant


def test_variants_that_differ_in_a_librarys_function_have_different_hashes(data_file, tmp_path):
    def with_schedule(steps):
        schedule = optax.cosine_decay_schedule(1.0, steps)
        return lambda rate: optax.sgd(lambda step: rate * schedule(step))

    optimizers = optax.sgd, optax.lion, *(functools.partial(optax.sgd, momentum=x) for x in (0.1, 0.9))
    variants = [
        *map(variant, (*optimizers, with_schedule(5), with_schedule(6))),
        *(variant(activation=x) for x in (jax.nn.gelu, jax.numpy.sin, jax.numpy.tanh)),
        variant(width=3),
    ]
    assert len(set(map(code_hash, variants))) == len(variants)
    [run] = jo.train(variants[0], data_file, tmp_path / "run", **SMALL)
    assert code_hash(variants[0]) == code_hash(variant())
    for other, cause in (variants[1], "has changed"), ("bc", "not by bc"):
        with pytest.raises(jo.InputError, match=cause):
            jo.load_policy(run.path, other)
