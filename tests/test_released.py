"""Programs and runs of a released version keep working. That version wrote the files in stored/."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import surface

import jaxrl_offline as jo
from jaxrl_offline.runs.folder import RunFolder

STORED = Path(__file__).with_name("stored")
RELEASED = json.loads((STORED / "surface-0.1.0.json").read_text())
RESUMABLE = sorted(path.parent for path in STORED.glob("resumable-v*/*/seed-3"))
# These now take their sources' steps, in another order than the released version's.
REORDERED = ("awr", "awr-discrete", "bear", "ensemble", "rebrac")
# The changelog has the upgrade step for these.
CHANGED = "jaxrl_offline.agents.awr.State", "jaxrl_offline.agents.awr.State.returns"


@pytest.mark.parametrize("module", RELEASED["names"])
def test_every_released_name_takes_its_released_arguments(module):
    today = surface.names_in(module)
    for name, released in RELEASED["names"][module].items():
        if f"{module}.{name}" in CHANGED:
            continue
        assert name in today
        by_position = [argument for argument, positional, _ in today[name] if positional]
        released_by_position = [argument for argument, positional, _ in released if positional]
        assert by_position[: len(released_by_position)] == released_by_position, name

        defaults = {argument: default for argument, _, default in today[name]}
        for argument, _, default in released:
            assert default in ("required", defaults.pop(argument)), (name, argument)
        assert "required" not in defaults.values(), name


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_released_flag_is_there(command):
    assert "--json" in RELEASED["flags"][command]
    assert set(RELEASED["flags"][command]) <= set(surface.flags_of(command))


@pytest.mark.parametrize("stored", [x for x in RESUMABLE if x.name in REORDERED], ids=lambda path: path.name)
def test_a_released_run_of_a_reordered_agent_goes_on_from_its_weights(stored, tmp_path):
    description = json.loads((stored / "seed-3/config.json").read_text())
    released = json.loads((stored / "at-step-20.json").read_text())["policy"]
    shutil.copytree(stored, tmp_path / "run")
    data = stored.parent / description["data"]["source"]
    jo.train(description["agent"], data, tmp_path / "run", description["config"], steps=20, seeds=(3,), log_every=10)

    run = RunFolder(tmp_path / "run/seed-3")
    first, second = run.metrics()
    assert first == RunFolder(stored / "seed-3").metrics()[0] and second["step"] == 20

    def distance_from_released(file):
        with np.load(file) as policy:
            return np.linalg.norm(np.concatenate([(policy[name] - x).ravel() for name, x in released.items()]))

    assert distance_from_released(run.policy_file) < distance_from_released(stored / "seed-3/policy.npz") / 2


@pytest.mark.parametrize("stored", [x for x in RESUMABLE if x.name not in REORDERED], ids=lambda path: path.name)
def test_a_released_run_resumes_and_repeats_with_the_released_numbers(stored, tmp_path):
    description = json.loads((stored / "seed-3/config.json").read_text())
    expected = json.loads((stored / "at-step-20.json").read_text())
    data = stored.parent / description["data"]["source"]
    shutil.copytree(stored, tmp_path / "resumed")

    for out in tmp_path / "resumed", tmp_path / "repeated":
        jo.train(description["agent"], data, out, description["config"], steps=20, seeds=(3,), log_every=10)
        run = RunFolder(out / "seed-3")
        assert [row["step"] for row in run.metrics()] == [10, 20]
        for name, value in expected["metrics"].items():
            assert run.metrics()[-1][name] == pytest.approx(value, rel=1e-3, abs=1e-5), name
        with np.load(run.policy_file) as policy:
            for name, value in expected["policy"].items():
                np.testing.assert_allclose(policy[name], value, atol=2e-5, err_msg=name)
