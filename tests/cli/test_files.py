"""Commands find their files from anywhere, and replace none unasked."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
def test_a_home_is_expanded_before_a_path_is_checked(stored_run, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(stored_run.parent)
    (tmp_path / "keep.bin").write_text("mine")
    assert "exists" in cli.error("export", stored_run, "--out=~/keep.bin")
    cli("table", stored_run, "--html=~/r.html")
    assert (tmp_path / "keep.bin").read_text() == "mine" and (tmp_path / "r.html").exists() and not Path("~").exists()


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
def test_overwrite_never_destroys_a_run_or_other_files(stored_run, data_file, cli, tmp_path):
    before = (stored_run / "policy.npz").read_bytes()
    (tmp_path / "link.npz").symlink_to(stored_run / "policy.npz")
    assert "part of the run" in cli.error("export", stored_run, "--out", stored_run / "policy.npz", "--overwrite")
    assert "part of the run" in cli.error("data", "convert", data_file, tmp_path / "link.npz", "--overwrite")
    assert (stored_run / "policy.npz").read_bytes() == before

    for flags in (), ("--overwrite",):
        cli("data", "convert", data_file, tmp_path / "a-v0", *flags)
    assert "source" in cli.error("data", "convert", tmp_path / "a-v0/data", tmp_path / "a-v0", "--overwrite")
    (tmp_path / "a-v0/data/notes.txt").write_text("mine")
    assert "notes.txt" in cli.error("data", "convert", data_file, tmp_path / "a-v0", "--overwrite")


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
def test_a_long_japanese_name(data_file, cli, tmp_path):
    data = data_file.rename(tmp_path / f"{'語' * 60}.npz")
    flags = "--steps", 1, "--hidden", 2, "--env", "Pendulum-v1", "--eval-episodes", 1
    cli("sweep", "bc", "--data", data, "--out", tmp_path / "runs", *flags)
    cli("table", tmp_path / "runs", "--html", tmp_path / f"{'語' * 82}.html")
    assert "語" * 60 in (tmp_path / f"{'語' * 82}.html").read_text()


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("mine.html", ["table", "run", "--html", "mine.html"]),
        ("mine.html", ["ope", "bandit", "log.csv", "--target", "uniform", "--html", "mine.html"]),
        ("policy.schema.json", ["export", "run", "--out", "policy"]),
    ],
)
def test_a_file_is_replaced_only_when_asked(cli, table_run, tmp_path, name, command):
    (tmp_path / name).write_text("mine")
    assert "--overwrite" in cli.error(*command) and (tmp_path / name).read_text() == "mine"
    cli(*command, "--overwrite")
    assert (tmp_path / name).read_text() != "mine"


def test_a_workbook_keeps_long_ids_as_text_and_numbers_as_numbers(cli, table_run):
    openpyxl = pytest.importorskip("openpyxl")
    log = pd.read_csv("log.csv")
    log.to_parquet("log.parquet")
    for source in "log.csv", "log.parquet":
        cli("predict", table_run, source, "--out", "advice.xlsx", "--overwrite")
        _, *rows = openpyxl.load_workbook("advice.xlsx").active.values
        assert [row[:2] for row in rows] == list(zip(map(str, log.id), log.obs_0, strict=True))


def test_a_runs_data_are_found_from_another_folder(cli, table_run, monkeypatch):
    command = "ope", "policy", table_run, "--steps", 20, "--hidden", 4
    here = cli(*command).out
    monkeypatch.chdir(table_run)
    assert cli(*command).out.split()[-20:] == here.split()[-20:]


def test_an_agents_file_imports_the_one_beside_it(cli, data_file, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")  # so that the path is put back afterwards
    (tmp_path / "beside_the_agent.py").write_text("from jaxrl_offline.agents.bc import Config, make")
    (tmp_path / "mine.py").write_text("from beside_the_agent import Config, make")
    [result] = cli.json(
        "train", tmp_path / "mine.py", "--data", data_file, "--hidden", 4, "--steps", 2, "--out", tmp_path / "run"
    )["runs"]
    assert result["status"] == "finished"


def test_a_files_name_that_is_not_utf8_gets_one_line(cli, table_run):
    name = shutil.copy("log.csv", os.fsdecode(b"caf\xe9.csv"))
    for words in ["ope", "bandit", name, "--target", "uniform"], ["predict", table_run, name, "--out", "advice.csv"]:
        assert "is not UTF-8. Rename" in cli.error(*words)
