"""The published cells: running them, their file of results, and the tables that show it."""

import dataclasses
import io
import math

import numpy as np
import pandas as pd
import pytest
from locations import ROOT

import jaxrl_offline as jo
from jaxrl_offline.experiments.benchmarks import presets, recipes, reproduction, reproduction_file, reproduction_table
from jaxrl_offline.experiments.benchmarks.reproduction import Cell


def test_every_cell_has_a_recipe_a_preset_and_a_published_score():
    assert len(set(reproduction.CELLS)) == 16
    for cell in reproduction.CELLS:
        assert cell.dataset in recipes.RECIPES and presets.preset(cell.agent, cell.dataset).steps >= (cell.steps or 0)
        assert presets.published(cell.agent, cell.dataset, cell.steps)


def test_the_projects_results_are_of_the_cells_as_they_are_defined():
    rows = reproduction_file.read(reproduction_file.OURS)
    assert rows
    for row in rows:
        [cell] = reproduction.find([row.cell])
        published = presets.published(cell.agent, cell.dataset, cell.steps)
        assert (row.published, row.published_std, row.source) == (published.score, published.std, published.source)
        assert (row.steps, row.episodes) == (cell.steps or presets.preset(*cell[:2]).steps, cell.episodes)


@pytest.mark.parametrize("page", ["README.md", "docs/reproduced.md"])
def test_the_docs_show_the_projects_results(cli, page):
    """`make results` writes them."""
    table, _, notes = cli("reproduce", "published", "--format", "markdown").out.partition("\n\n")
    text = (ROOT / page).read_text()
    assert table in text and (page == "README.md" or notes in text)


@pytest.mark.parametrize(
    ("score", "error", "spread", "agrees"),
    [(45, 0, 0.1, True), (45.1, 0, 0.1, False), (30, 3, 4, True), (29.9, 3, 4, False), (math.nan, math.nan, 99, False)],
)
def test_a_score_agrees_within_five_points_or_two_deviations(score, error, spread, agrees):
    assert reproduction_table.agrees(score, error, 40, spread) == agrees


def test_a_cell_runs_once_and_its_row_matches_a_separate_evaluation(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(reproduction, "CELLS", (Cell("bc", "maze2d-umaze-v1", seeds=2, episodes=12, steps=3),))
    jo.generate("maze2d-umaze-v1", tmp_path / "data/maze2d-umaze-v1.hdf5", rows=500)
    command = "reproduce", "published", "--train", "--out", tmp_path
    assert "is not maze2d-umaze-v1 regenerated with 1,000,000 rows" in cli.error(*command)
    monkeypatch.setitem(recipes.RECIPES, "maze2d-umaze-v1", recipes.RECIPES["maze2d-umaze-v1"]._replace(rows=500))
    [first] = cli.json(*command)["runs"]
    whole = cli.json(*command, "--all-seeds")
    assert whole["runs"][0] == first and [row["seed"] for row in whole["runs"]] == [0, 1]

    def scores(policy):
        return 100 * (jo.evaluate(policy, "d4rl:maze2d-umaze", 12).returns - 23.85) / (161.86 - 23.85)

    own = scores(jo.load_policy(tmp_path / "maze2d-umaze-v1/bc/seed-0"))
    idle = scores(lambda x: np.zeros((len(x), 2)))
    expected = own.mean(), own.std(ddof=1) / 12**0.5, idle.mean()
    assert (first["score"], first["standard_error"], first["zero_action_score"]) == pytest.approx(expected, abs=0.006)
    assert own.std() > 0 and (first["published"], first["steps"], first["precision"]) == (0.36, 3, "float32")
    [line] = whole["cells"]
    assert line["seeds"] == 2 and line["score"] == pytest.approx(np.mean([x["score"] for x in whole["runs"]]))
    assert cli.json("reproduce", "published", "--results", tmp_path / "reproduced.csv") == whole


def test_a_cell_that_doing_nothing_would_match_is_starred():
    row = reproduction_file.read(reproduction_file.OURS)[0]
    rows = [dataclasses.replace(row, device=str(x), zero_action_score=row.published + x) for x in (4, 400)]
    table = reproduction_table.of(reproduction.CELLS, rows)
    assert [line["zero action"].endswith("*") for line in table.records()] == [True, False]
    assert table.notes[-1].count(":") == 1 + 15


def test_bad_requests_and_files_are_named(cli, tmp_path):
    assert "Did you mean bc:door-expert-v1?" in cli.error("reproduce", "published", "--cells", "bc:door-expert")
    assert "--policies" in cli.error("reproduce", "published", "--train", "--out", tmp_path)
    assert "need --train" in cli.error("reproduce", "published", "--out", tmp_path)
    assert ".csv file" in cli.error("reproduce", "published", "--train", "--results", tmp_path / "mine.xlsx")
    (tmp_path / "mine.csv").write_text("agent,dataset,seed\nbc,door-expert-v1,0\n")
    assert "lacks the columns score, standard_e" in cli.error(
        "reproduce", "published", "--results", tmp_path / "mine.csv"
    )


DOOR = {"agent": "bc", "dataset": "door-expert-v1", "seed": 0, "score": 104.5, "standard_error": 0.2, "episodes": 1000}
DOOR |= {"zero_action_score": 0.1, "published": 105.35, "published_std": 0.09, "source": "CORL", "steps": 1_000_000}
DOOR |= {"precision": "float32", "commit": "0123e45", "device": "cpu", "minutes": 1.5, "date": "2026-01-01"}


def results(folder, *changes, **how):
    pd.DataFrame([DOOR | change for change in changes]).to_csv(folder / "mine.csv", index=False, **how)
    return "reproduce", "published", "--results", folder / "mine.csv"


@pytest.mark.parametrize(
    ("scores", "shown"),
    [
        ([104.5], "| 104.5 ± 0.2 | 105.3 ± 0.1 | yes |"),
        ([0, 120], "| 60.0 ± 84.9 | 105.3 ± 0.1 | no |"),
        ([102, 104, 106], "| 104.0 ± 2.0 | 105.3 ± 0.1 | yes |"),
        ([102, 104, math.nan, 106], "| 104.0 ± 2.0 (1 diverged) | 105.3 ± 0.1 | no |"),
        ([math.nan], "| diverged | 105.3 ± 0.1 | no |"),
    ],
)
def test_seeds_show_their_spread_and_how_many_diverged(cli, tmp_path, scores, shown):
    command = results(tmp_path, *({"seed": seed, "score": score} for seed, score in enumerate(scores)))
    assert shown in cli(*command, "--format", "markdown").out


def test_unlike_runs_are_not_averaged_and_only_those_of_the_cell_get_a_verdict(cli, tmp_path):
    unlike = {"steps": 10, "score": -1}, {"device": "gpu", "episodes": 1}, {"agent": "mine"}
    printed = cli(*results(tmp_path, {"agent": "BC"}, *unlike), "--format", "csv")
    table = pd.read_csv(io.StringIO(printed.out))
    assert table.score.tolist() == [104.5, -1, 104.5] and table.agrees.fillna("").tolist() == [True, "", ""]
    assert "mine:door-expert-v1 are left out" in printed.err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"score": 3}, "row 2 (line 3) has the same run and seed as row 1"),
        ({"seed": "first"}, "column seed, row 2"),
        ({"seed": 1.5}, "not a whole number"),
        ({"seed": 1, "standard_error": math.inf}, "column standard_error, row 2"),
    ],
)
def test_a_bad_row_of_results_is_named(cli, tmp_path, change, cause):
    assert cause in cli.error(*results(tmp_path, {}, change))


def test_results_saved_by_a_spreadsheet_read_the_same_and_keep_their_columns(cli, tmp_path):
    clean = cli.json(*results(tmp_path, {}))
    saved = {"steps": "1,00E+06", "My note": "busy machine"}, dict.fromkeys(DOOR)
    assert cli.json(*results(tmp_path, *saved, sep=";", decimal=",", encoding="utf-8-sig")) == clean
    for _ in range(2):
        reproduction_file.append(tmp_path / "mine.csv", reproduction_file.Row(**DOOR | {"seed": 1}))
    written = pd.read_csv(tmp_path / "mine.csv", dtype={"commit": str}).fillna("").to_dict("records")
    assert written == [DOOR | {"My note": "busy machine"}, DOOR | {"seed": 1, "My note": ""}]
