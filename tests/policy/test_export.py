"""Exported policies act the same in a process that never imports this package."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from locations import STORED

import jaxrl_offline as jo
from jaxrl_offline.policy.export import export_policy

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]

RUNS = sorted(STORED.glob("run-v1/*"))


def test_every_stored_agent_acts_the_same_with_jax_alone(cli, tmp_path):
    cases = {}
    for run in RUNS:
        if noisy := jo.load_policy(run).uses_noise:
            assert "--key" in cli.error("export", run, "--out", tmp_path / run.name)
        cli("export", run, "--out", tmp_path / run.name, *["--key"] * noisy)
        cases[str(tmp_path / run.name)] = case = json.loads((run / "expected.json").read_text())
        if noisy:  # each row draws its own noise, so the first one's depends on the batch
            case["with_key"] = jo.load_policy(run)(case["observations"], key=jax.random.PRNGKey(0)).tolist()
    program = """
import json, sys, jax, numpy as np
for path, case in json.load(sys.stdin).items():
    policy = jax.export.deserialize(bytearray(open(path, "rb").read()))
    observations = np.float32(case["observations"])
    if "with_key" in case:
        np.testing.assert_allclose(policy.call(observations, jax.random.PRNGKey(0)), case["with_key"], atol=1e-4)
        continue
    for size in 1, len(observations):
        np.testing.assert_allclose(policy.call(observations[:size]), case["actions"][:size], atol=1e-4)
assert not {"jaxrl_offline", "flax"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], input=json.dumps(cases), text=True, check=True)
    assert b"policy.py" not in (tmp_path / RUNS[0].name).read_bytes()
    assert "exists" in cli.error("export", RUNS[0], "--out", tmp_path / RUNS[0].name)
    assert "discrete" in cli.error("export", RUNS[0], "--out", tmp_path / "masked", "--mask")


def exported(run, tmp_path, **options):
    export_policy(policy := jo.load_policy(run.path), tmp_path / "policy", **options)
    return policy, jax.export.deserialize(bytearray((tmp_path / "policy").read_bytes())).call


def test_dict_observations_keep_their_keys(fields, tmp_path):
    def parts(rows):
        return {"speed": rows[:, 0], "goal": (rows[:, 1:],)}

    fields |= {name: parts(fields[name]) for name in ("observations", "next_observations")}
    policy, call = exported(*jo.train("bc", fields, tmp_path, {"hidden": (8,), "actor_lr": 0.05}, steps=20), tmp_path)
    np.testing.assert_allclose(call(fields["observations"]), policy(fields["observations"]), atol=1e-5)


def test_numbered_states_and_masks(tmp_path):
    data = jo.collect("FrozenLake-v1", episodes=10)
    [run] = jo.train("cql", data, tmp_path, {"hidden": (8,)}, steps=5, env="FrozenLake-v1")
    policy, call = exported(run, tmp_path, mask=True)
    states = np.arange(16, dtype=np.int32)
    assert call(states, np.ones((16, 4), bool)).tolist() == policy(states).tolist()
    assert call(states, np.eye(4, dtype=bool)[states % 4]).tolist() == (states % 4).tolist()


def test_a_stored_export_still_acts():
    path = STORED / "policy-v1.jaxexport"
    expected = json.loads((STORED / "run-v1/cql/expected.json").read_text())
    actions = jax.export.deserialize(bytearray(path.read_bytes())).call(np.float32(expected["observations"]))
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-4)
