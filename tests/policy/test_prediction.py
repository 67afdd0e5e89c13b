"""From a table of patients to recommendations, with columns matched by name all the way."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import openpyxl
import pandas as pd
import pytest
from locations import STORED

import jaxrl_offline as jo
from jaxrl_offline.estimators import fqe, rank_policies
from jaxrl_offline.io.tables.files import text
from jaxrl_offline.policy.export import export_policy
from jaxrl_offline.reports.summary import summarize

COLUMNS = {"observation_columns": ("age", "pressure", "ward"), "action_columns": "drug", "reward_column": "relief"}
SMALL = {"hidden": (32,), "actor_lr": 3e-3, "critic_lr": 3e-3, "temperature": 0.1}


def best_drug(frame):
    return np.where(frame.pressure.isna(), "none", np.where((frame.age > 50) == (frame.ward == "ICU"), "Alpha", "beta"))


def patients(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.uniform(20, 80, rows).round(), "ward": rng.choice(["ICU", "day"], rows)})
    frame["pressure"] = np.where(rng.random(rows) < 0.2, np.nan, rng.normal(120, 10, rows).round(1))
    frame["Drug"] = rng.choice(["Alpha", "beta", "none"], rows)
    return frame.assign(relief=1.0 * (frame.Drug == best_drug(frame)), propensity=1 / 3)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ward")
    patients(3000, 0).to_csv(folder / "log.csv", index=False)
    data = jo.load_dataset(folder / "log.csv", **COLUMNS)
    return Path(jo.train("awac", data, folder / "run", SMALL, steps=1000, holdout=0.3)[0].path)


def test_a_frame_is_matched_by_name_and_answered_with_labels(run):
    policy, new = jo.load_policy(run), patients(500, 1)
    chosen = policy(new)
    assert np.mean(chosen == best_drug(new)) > 0.9
    assert policy(new[new.columns[::-1]].rename(columns=str.upper)).tolist() == chosen.tolist()
    assert policy(new.iloc[3]) == policy(new.iloc[3].to_dict()) == chosen[3]
    assert policy.q_values(new, best_drug(new)).mean() == pytest.approx(1, abs=0.2)
    with pytest.raises(jo.InputError, match="lacks columns that the policy observes: ward"):
        policy(new.drop(columns="ward"))


def test_gaps_take_the_median_of_the_training_rows_alone(tmp_path):
    log = pd.DataFrame({"obs": [1, 2, 6, None, 90, 90, 90, 90], "action": 0, "reward": 0, "date": range(8)})
    [run] = jo.train("bc", log, tmp_path, {"hidden": (2,)}, steps=1, holdout=0.5, holdout_by="time", standardize=False)
    scaler = jo.load_policy(run.path).scaler
    assert scaler.standard_observation(jo.load_dataset(log).steps.observation)[2:4].tolist() == [[6, 0], [2, 1]]


def test_predict_keeps_the_tables_own_text_and_reports_what_is_new(run, cli, tmp_path):
    table = 'Ward;Case;Pressure;Age;Note\nICU;007;121,50;70;"a; b"\nroof;008;;;=1+1\nday;009;900;70;-3\n'
    (tmp_path / "new.csv").write_text(table)
    output = cli("predict", run, tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    assert "'roof'" in output.err and "age had no gaps" in output.err
    found = pd.read_csv(tmp_path / "out.csv", sep=";", dtype=str, keep_default_na=False)
    own = [["ICU", "007", "121,50", "70", "a; b"], ["roof", "008", "", "", "'=1+1"], ["day", "009", "900", "70", "-3"]]
    assert found.iloc[:, :5].to_numpy().tolist() == own
    assert list(found)[5:9] == ["Drug", "probability_Alpha", "probability_beta", "probability_none"]
    assert found.Drug[0] == "Alpha" and found.unseen.tolist() == ["", "age ward", ""]
    numbers = pd.read_csv(tmp_path / "out.csv", sep=";", decimal=",")
    assert numbers.distance[0] < 1 < 10 < numbers.distance[2] and numbers.q_Alpha[0] > numbers.q_beta[0] + 0.5

    cli("predict", run, tmp_path / "new.csv", "--out", tmp_path / "out.xlsx")
    note = openpyxl.load_workbook(tmp_path / "out.xlsx").active["E3"]
    assert (note.value, note.data_type) == ("=1+1", "s")
    assert "exists" in cli.error("predict", run, tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    assert "source" in cli.error("predict", run, tmp_path / "new.csv", "--out", tmp_path / "new.csv", "--overwrite")


def test_a_file_in_many_parts_gets_the_answers_of_its_frame(run, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BYTES_AT_ONCE", 8000)
    new = patients(1000, 2)
    new.to_csv(tmp_path / "new.csv", index=False)
    summary = cli.json("predict", run, tmp_path / "new.csv", "--out", tmp_path / "out.parquet")
    found, expected = pd.read_parquet(tmp_path / "out.parquet"), jo.load_policy(run).predict(new)
    assert found.Drug.tolist() == new.Drug.tolist() and summary["rows"] == 1000 and summary["far_rows"] < 30
    pd.testing.assert_frame_equal(found.iloc[:, 6:], expected.iloc[:, 6:], atol=1e-4, check_dtype=False)
    assert summary["actions"] == found.recommended_Drug.value_counts().to_dict()


def test_a_fault_late_in_the_table_leaves_no_file(run, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BYTES_AT_ONCE", 200)
    (tmp_path / "new.csv").write_text("age,pressure,ward\n" + "30,120,day\n" * 50 + "old,120,day\n")
    assert "age, row 51" in cli.error("predict", run, tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]


def test_a_released_run_predicts_by_position(cli, tmp_path):
    expected = json.loads((STORED / "run-v1/cql/expected.json").read_text())
    pd.DataFrame(expected["observations"]).add_prefix("obs_").to_json(
        tmp_path / "a.jsonl", orient="records", lines=True
    )
    cli("predict", STORED / "run-v1/cql", tmp_path / "a.jsonl", "--out", tmp_path / "out.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")[["action"]], expected["actions"], atol=1e-4)


@pytest.mark.slow
def test_a_log_in_another_order_is_judged_by_name_with_no_flags(run, cli, tmp_path):
    log = patients(3000, 3)
    truth = np.mean(jo.load_policy(run)(log) == best_drug(log))
    log[log.columns[::-1]].to_parquet(tmp_path / "fresh.parquet")
    found = cli.json("ope", "policy", run, "--data", tmp_path / "fresh.parquet", "--steps", 300, "--hidden", 16)
    assert found["verdict"] == "better" and found["ranking"][0]["value"] == pytest.approx(truth, abs=0.04)

    turned = COLUMNS | {"observation_columns": ("ward", "pressure", "age")}
    policies = {"run": jo.load_policy(run), "rule": lambda x: np.full(len(x), "none")}
    own, rule = rank_policies(policies, jo.load_dataset(log, **turned), fqe.Config(steps=300, hidden=(16,))).policies
    assert (own.estimate.value, rule.estimate.value) == pytest.approx((truth, 0.2), abs=0.04)
    _, held_out = jo.training.candidates([run], jo.load_dataset(patients(3000, 0), **turned))
    assert len(held_out.episode_ends) == 900


@pytest.mark.parametrize("name", ["a.hdf5", "a-v0"])
def test_tables_are_joined_by_name_and_stored_with_their_schema(tmp_path, name):
    one = pd.DataFrame({"obs_a": [1.0], "obs_b": ["x"], "action": ["go"], "reward": 0})
    other = pd.DataFrame({"obs_b": ["y", "x"], "obs_a": [2, None], "action": ["Be", "GO"], "reward": 0})
    joined = jo.data.join(jo.load_dataset(one), jo.load_dataset(other, observation_columns=("obs_b", "obs_a")))
    jo.save_dataset(joined, tmp_path / name)
    data = jo.load_dataset(tmp_path / name)
    assert data.schema.features == ["obs_a", "obs_a is missing", "obs_b=x", "obs_b=y"]
    assert data.steps.observation.tolist() == [[1, 0, 1, 0], [2, 0, 0, 1], [0, 1, 1, 0]]
    assert data.schema.labelled(data.steps.action).tolist() == ["go", "Be", "go"]


def test_a_warm_start_reads_another_table_as_its_run_did(run, cli, tmp_path):
    log = patients(200, 4).query("ward == 'day' and Drug != 'Alpha'").dropna()
    log[log.columns[::-1]].to_csv(tmp_path / "more.csv")
    flags = "--data", tmp_path / "more.csv", "--init-from", run, "--hidden", 32, "--steps", 1
    cli("train", "awac", *flags, "--out", tmp_path / "warm")
    new = patients(200, 5)
    assert np.mean(jo.load_policy(tmp_path / "warm")(new) == jo.load_policy(run)(new)) > 0.95


def test_only_logged_doses_are_prescribed_unless_others_are_declared(tmp_path, caplog):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"obs": rng.normal(size=300), "action": rng.choice([0, 5, 20], 300)})
    log["reward"] = -1.0 - (log.action != 20)
    config = {"hidden": (8,), "critics": 2, "critic_lr": 0.01, "actor_lr": 0.01}
    policy = jo.load_policy(jo.train("ensemble", log, tmp_path / "a", config, steps=200)[0].path)
    x = np.linspace(-2, 2, 9, dtype=np.float32)[:, None]
    assert set(policy(x)) == {20} and set(policy(x, np.arange(21) != 20)) <= {0, 5}
    assert np.flatnonzero(policy.probs(x).sum(axis=0)).tolist() == [0, 5, 20]
    assert [name for name in policy.predict(log) if name.startswith("q_")] == ["q_0", "q_5", "q_20"]
    assert export_policy(policy, tmp_path / "exported").call(x).tolist() == [20] * 9
    assert summarize(jo.load_dataset(log))["action_space"] == "3 discrete actions: 0, 5, 20"

    jo.train("bc", log, tmp_path / "all", {"hidden": (2,)}, steps=1, num_actions=21)
    [resumed] = jo.train("bc", log, tmp_path / "all", {"hidden": (2,)}, steps=2)
    assert jo.load_policy(resumed.path).probs(x).min() > 0


def test_an_export_fills_gaps_and_comes_with_its_schema(run, cli, tmp_path):
    cli("export", run, "--out", tmp_path / "policy")
    schema = json.loads((tmp_path / "policy.schema.json").read_text())
    assert schema["features"] == ["age", "pressure", "pressure is missing", "ward=day", "ward=icu"]
    call = jax.export.deserialize(bytearray((tmp_path / "policy").read_bytes())).call
    actions = call(np.float32([[70, 120, 0, 0, 1], [70, 120, 0, 1, 0], [70, 0, 1, 1, 0]]))
    assert [schema["labels"][i] for i in actions] == ["Alpha", "beta", "none"]


EXPORTER = """
import json, sys
from jaxrl_offline.cli import main
print(json.dumps([main(["export", *args]) for args in json.load(sys.stdin)]))
"""
RUNNER = """
import json, sys, numpy as np, onnxruntime
onnxruntime.disable_telemetry_events()
for path, (inputs, actions) in json.load(sys.stdin).items():
    session = onnxruntime.InferenceSession(path)
    for size in 1, len(actions):
        given = {name: np.array(x[:size], bool if name == "legal" else np.float32) for name, x in inputs.items()}
        np.testing.assert_allclose(session.run(None, given)[0], actions[:size], atol=1e-4, err_msg=path)
assert "ward=icu" in session.get_modelmeta().custom_metadata_map["schema"] and "jax" not in sys.modules
"""


@pytest.mark.slow
def test_onnx_gives_every_agents_actions_without_jax(run, tmp_path):
    pytest.importorskip("onnxruntime")
    stored = [x for x in sorted(STORED.glob("run-v1/*")) if x.name != "bear"]
    cases = {}
    for path in stored:
        expected = json.loads((path / "expected.json").read_text())
        cases[str(tmp_path / path.name)] = {"observation": expected["observations"]}, expected["actions"]
    rows = jo.load_dataset(patients(50, 6), **COLUMNS).steps.observation
    legal = np.arange(3) != np.arange(50)[:, None] % 3
    inputs = {"observation": rows.tolist(), "legal": legal.tolist()}
    cases[str(tmp_path / "ward")] = inputs, jo.load_policy(run)(rows, legal).tolist()

    commands = [[str(path), "--format", "onnx", "--out", out] for path, out in zip([*stored, run], cases, strict=True)]
    commands[-1].append("--mask")
    commands.append([str(STORED / "run-v1/bear"), "--out", str(tmp_path / "bear.onnx")])
    # The converter patches JAX as it works, so it gets a process of its own.
    exported = subprocess.run(
        [sys.executable, "-c", EXPORTER], input=json.dumps(commands), text=True, capture_output=True
    )
    assert json.loads(exported.stdout.splitlines()[-1]) == [0] * len(cases) + [2], exported.stderr
    assert "draws random numbers" in exported.stderr and not (tmp_path / "bear.onnx").exists()
    subprocess.run([sys.executable, "-c", RUNNER], input=json.dumps(cases), text=True, check=True)


def test_rules_answer_with_labels_that_are_numbers(cli, tmp_path):
    change = np.arange(600) % 3 - 1
    log = pd.DataFrame({"obs": 0, "action": change, "reward": change, "propensity": 1 / 3, "raise": 1})
    log.to_csv(tmp_path / "log.csv")
    (tmp_path / "keep.py").write_text("policy = lambda x: [0] * len(x)")
    flags = "--data", tmp_path / "log.csv", "--candidates", "raise", "--steps", 300, "--hidden", 16
    ranking = cli.json("ope", "policy", tmp_path / "keep.py", *flags)["ranking"]
    assert [row["value"] for row in ranking] == pytest.approx([1, 0], abs=0.02)
