"""The published cells: running them, their file of results, and the tables that show it."""

import dataclasses
import math

import numpy as np
import pytest
from locations import ROOT

import jaxrl_offline as jo
from jaxrl_offline.experiments.benchmarks import presets, recipes, reproduction, reproduction_table
from jaxrl_offline.experiments.benchmarks.reproduction import Cell


def test_every_cell_has_a_recipe_a_preset_and_a_published_score():
    assert len(set(reproduction.CELLS)) == 16
    for cell in reproduction.CELLS:
        assert cell.dataset in recipes.RECIPES and presets.preset(cell.agent, cell.dataset).steps >= (cell.steps or 0)
        assert presets.published(cell.agent, cell.dataset, cell.steps)


def test_the_projects_results_are_of_the_cells_as_they_are_defined():
    rows = reproduction.read(reproduction.RESULTS)
    assert rows
    for row in rows:
        [cell] = filter(row.is_of, reproduction.CELLS)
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
    assert line["seeds"] == 2 and line["score"].startswith(f"{np.mean([x['score'] for x in whole['runs']]):.1f} ±")
    assert cli.json("reproduce", "published", "--results", tmp_path / "reproduced.csv") == whole


def test_a_cell_that_doing_nothing_would_match_is_starred():
    row = reproduction.read(reproduction.RESULTS)[0]
    rows = [dataclasses.replace(row, device=str(x), zero_action_score=row.published + x) for x in (4, 400)]
    table = reproduction_table.of(reproduction.CELLS, rows)
    assert [line["zero action"].endswith("*") for line in table.records()] == [True, False]
    assert table.notes[-1].count(":") == 1 + 15


def test_bad_requests_and_files_are_named(cli, tmp_path):
    assert "Did you mean bc:door-expert-v1?" in cli.error("reproduce", "published", "--cells", "bc:door-expert")
    assert "--policies" in cli.error("reproduce", "published", "--train", "--out", tmp_path)
    assert "need --train" in cli.error("reproduce", "published", "--out", tmp_path)
    (tmp_path / "mine.csv").write_text("agent,dataset,seed\nbc,door-expert-v1,first\n")
    assert "mine.csv, line 2: seed" in cli.error("reproduce", "published", "--results", tmp_path / "mine.csv")
