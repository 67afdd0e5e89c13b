"""The stages of `make gpu`: what they cover, and that they stop in time and go on."""

import json
import runpy
import sys
from types import SimpleNamespace

import pytest
from locations import ROOT

from jaxrl_offline.cli import _COMMANDS

gpu = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/gpu.py")))


def test_the_smoke_test_has_every_command():
    assert [name for name in _COMMANDS if not any(command.startswith(f"{name} ") for command in gpu.SMOKE)] == []


def test_a_command_is_asked_to_save_at_the_deadline(tmp_path):
    flags = SimpleNamespace(results=tmp_path, work=tmp_path, minutes=(gpu.SECONDS_TO_SAVE + 3) / 60)
    stage = gpu.Stage("slow", flags)
    with pytest.raises(gpu.OutOfTime):
        stage.run("sh", "-c", "trap 'touch saved' TERM; sleep 600")
    assert (tmp_path / "slow/saved").exists()
    with pytest.raises(gpu.OutOfTime):
        stage.run(sys.executable, "-c", "open('late', 'w')")
    assert not (tmp_path / "slow/late").exists()


def test_only_the_tests_that_have_not_passed_run_again(tmp_path):
    file = tmp_path / "test_two.py"
    file.write_text("def test_good(): pass\ndef test_bad(): assert 0\n")
    flags = ["--stages", "tests", "--results", str(tmp_path), "--work", str(tmp_path), f"--tests={file} -n 0"]
    assert gpu.main(flags) == 1
    file.write_text("def test_good(): assert 0\ndef test_bad(): pass\n")
    assert [gpu.main(flags), gpu.main(flags)] == [0, 0]
    lines = map(json.loads, (tmp_path / "tests.jsonl").read_text().splitlines())
    outcomes = [(name.rpartition("_")[2], outcome) for name, outcome in lines]
    assert outcomes == [("good", "passed"), ("bad", "failed"), ("bad", "passed")]
