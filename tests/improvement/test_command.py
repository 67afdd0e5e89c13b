"""improve from end to end, where the truth is known."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from locations import STORED

import jaxrl_offline as jo
from jaxrl_offline import sweeps
from jaxrl_offline.experiments.studies.improve import development
from jaxrl_offline.improvement.record import Record


def calls(effect, rows=3000):
    """A call lowers the cost of the young and raises that of the old, by `effect`."""
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 80, rows).round()
    called = rng.random(rows) < 0.5
    cost = 5 + effect * called * np.sign(age - 50.5) + rng.normal(size=rows)
    return pd.DataFrame({"age": age, "action": np.where(called, "call", "wait"), "cost": cost})


FLAGS = "--bandit", "--observation-columns", "age", "--reward-column", "cost", "--less-is-better", "--minutes", 1


def test_a_real_gain_is_found_and_its_run_is_like_any_other(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls(effect=1).to_csv("log.csv", index=False)
    command = "improve", "log.csv", "--out", "out", *FLAGS
    answer = cli.json(*command)
    gain = answer["verdict_details"]["gain"]
    assert answer["verdict"] == "better" and gain["low"] < -0.5 < gain["high"] < 0
    assert answer["split"] == {"learning": 1500, "choosing": 600, "judging": 900}
    assert [jo.load_policy(answer["run"])({"age": age}) for age in (30, 70)] == ["call", "wait"]
    assert f"Use the policy in {answer['run']}." in Path(answer["page"]).read_text()

    # The episodes that chose the run count as seen, so only those of the verdict can judge it.
    again = cli.json("ope", "policy", answer["run"])
    assert (again["episodes"], again["verdict_details"]["gain"]) == (900, pytest.approx(gain))
    cli("export", answer["run"], "--out", "policy.jaxexport")

    written = {file: file.stat().st_mtime_ns for file in Path("out/ladder").rglob("*.npz")}
    assert cli(*command).out.startswith(f"Use the policy in {answer['run']}.\n\nVerdict: better")
    assert written and written == {file: file.stat().st_mtime_ns for file in written}
    assert "was begun with --discount 0.99, not 0.5" in cli.error(*command, "--discount", 0.5)
    calls(effect=2).to_csv("log.csv", index=False)
    assert "was begun with other data" in cli.error(*command)


@pytest.mark.slow
def test_with_no_gain_it_says_to_keep_the_present_policy(cli, tmp_path):
    calls(effect=0).to_csv(tmp_path / "log.csv", index=False)
    answer = cli.json("improve", tmp_path / "log.csv", "--out", tmp_path / "out", *FLAGS)
    assert answer["verdict"] == "undecided" and answer["advice"].startswith("Keep the present policy.")
    assert Path(answer["run"]).name == "safest" and not (tmp_path / "out/better").exists()
    [safest] = [own for own in answer["candidates"] if own["safest"]]
    ages = np.arange(20.0, 80)[:, None]
    kept = jo.load_policy(tmp_path / "out" / safest["run"], step=safest["step"])
    assert (jo.load_policy(answer["run"])(ages) == kept(ages)).all()


@pytest.mark.slow
def test_jobs_that_ran_elsewhere_give_the_same_answer(cli, tmp_path, monkeypatch):
    def submit(self, jobs, logs):
        left = [job for job in jobs if job.remaining()]
        for job in left:
            assert isinstance(job.data, str)
            job.run()
        return [str(place) for place in range(len(left))]

    monkeypatch.setattr(sweeps.Slurm, "submit", submit)
    calls(effect=1).to_csv(tmp_path / "log.csv", index=False)
    command = "improve", tmp_path / "log.csv", *FLAGS, "--out"
    assert len(cli.json(*command, tmp_path / "cluster", "--slurm")["slurm_tasks"]) == 5
    there, here = cli.json(*command, tmp_path / "cluster", "--slurm"), cli.json(*command, tmp_path / "here")
    assert there["candidates"] == here["candidates"] and there["verdict"] == "better"


@pytest.mark.slow
@pytest.mark.parametrize("has_effect", [True, False])
def test_a_clinic_with_dropout_at_the_defaults(cli, tmp_path, has_effect):
    clinic = dataclasses.replace(development.CLINIC if has_effect else development.PLACEBO, episodes=1500)
    log = clinic.write(tmp_path, seed=0)
    answer = cli.json("improve", log, "--out", tmp_path / "out", "--horizon", 10, "--discount", 1)
    gain = clinic.value(jo.load_policy(answer["run"])).mean - clinic.value(None).mean
    assert (answer["verdict"] == "better") == has_effect
    # The best rule by frailty alone gains 2.7.
    assert gain > 0.8 * 2.7 if has_effect else gain == pytest.approx(0, abs=1e-6)


def test_a_record_of_format_1_opens_and_a_later_one_is_refused(tmp_path):
    record = Record.read(STORED / "improve-v1")
    assert record.candidates[record.chosen].agent_and_settings == ("tree", "depth=1")
    file = Path(shutil.copy(STORED / "improve-v1/improve.json", tmp_path))
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 2}))
    with pytest.raises(jo.InputError, match="newer jaxrl-offline"):
        Record.read(tmp_path)
    file.write_text("{}")
    with pytest.raises(jo.InputError, match=r"improve\.json: malformed"):
        Record.read(tmp_path)
