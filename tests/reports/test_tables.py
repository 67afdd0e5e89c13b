"""Tables of runs whose scores are known, in every format."""

import csv
import html.parser
import io
import json
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scored_runs import write_runs

import jaxrl_offline as jo
from jaxrl_offline.reports.markup import Table

AWKWARD = r"=1+2_a%<b>&|[x]*#$\{~^--"


def columns(table, *names):
    return [tuple(row[name] for name in names) for row in table["rows"]]


def test_final_scores_with_their_spread_and_failures(cli, tmp_path):
    write_runs(tmp_path / "a", [10.0, 20.0, "diverged", 60.0, "unfinished"], cql_weight=1.0)
    write_runs(tmp_path / "b", [40.0], cql_weight=5.0)
    write_runs(tmp_path / "c", ["diverged"], cql_weight=0.0)
    names = "method", "measure", "mean", "std", "seeds", "diverged", "unfinished"
    assert columns(cli.json("table", tmp_path, tmp_path / "a"), *names) == [
        ("cql cql-weight=5", "final score", 40, None, 1, 0, 0),
        ("cql cql-weight=1", "final score", 30, pytest.approx(700**0.5), 3, 1, 1),
        ("cql cql-weight=0", "final score", None, None, 0, 1, 0),
    ]
    assert "30.0 ± 26.5 (3; 1 diverged; 1 unfinished)" in cli("table", tmp_path, "--layout", "wide").out
    assert columns(cli.json("table", tmp_path, "--best"), "measure", "mean")[:2] == [
        ("best score", 50),
        ("best score", 40),
    ]
    assert "BEST CHECKPOINT" in cli("table", tmp_path, "--best", "--format", "latex").out


def test_only_normalised_scores_of_methods_that_ran_everywhere_are_pooled(cli, tmp_path):
    write_runs(tmp_path / "a", [0.0, 10.0], data="one", actor_lr=0.1)
    write_runs(tmp_path / "b", [30.0, 100.0], data="two", actor_lr=0.2)
    write_runs(tmp_path / "c", [99.0, 99.0], data="two", actor_lr=0.2, cql_weight=1.0)
    pooled = [row for row in cli.json("table", tmp_path)["rows"] if row["dataset"] == "all datasets"]
    assert [(row["method"], row["IQM"], row["seeds"]) for row in pooled] == [("cql cql-weight=5", 20, 4)]
    write_runs(tmp_path / "d", [1.0], data="three", env="Pendulum-v1")
    assert [row for row in columns(cli.json("table", tmp_path), "dataset", "measure", "mean") if "t" in row[0]][:1] == [
        ("three", "final return", 30)
    ]
    assert "all datasets" not in cli("table", tmp_path).out


@pytest.mark.parametrize("other", [{}, {"steps": 200}, {"env": "Hopper-v5"}])
def test_different_experiments_are_never_averaged(cli, tmp_path, other):
    write_runs(tmp_path / "a", [10.0, 10.0])
    write_runs(tmp_path / "b", [50.0, 50.0], **other)
    assert columns(cli.json("table", tmp_path), "seeds", "std") == [(2, 0), (2, 0)]


def test_a_method_is_pooled_over_datasets_with_a_note_on_its_settings_but_never_over_its_code(cli, tmp_path):
    write_runs(tmp_path / "a", [0.0, 10.0], data="one", options={"log_every": 1}, actor_lr=0.1)
    write_runs(tmp_path / "b", [30.0, 100.0], data="two", options={"log_every": 1}, actor_lr=0.2)
    shown = cli("table", tmp_path).out
    assert "all datasets" in shown and "cql has other settings on each dataset: actor-lr." in shown
    for file in tmp_path.glob("*/*/config.json"):
        edited = {"agent": "mine", "agent_hash": file.parts[-3] * 64}
        file.write_text(json.dumps(json.loads(file.read_text()) | edited))
    assert columns(cli.json("table", tmp_path), "dataset", "method") == [
        ("one", "mine code=aaaaaaaa"),
        ("two", "mine code=bbbbbbbb"),
    ]


def ablation(folder):
    write_runs(folder / "a", [-5.0, -6.0, -7.0], data="one", cql_weight=1.0)
    write_runs(folder / "b", [20.0, 21.0, 22.0], data="one", cql_weight=5.0)
    write_runs(folder / "c", [50.0, 70.0, 90.0], data="two", cql_weight=1.0)
    write_runs(folder / "d", [68.0, 69.0, 70.0], data="two", cql_weight=5.0)
    return "--label", "cql cql-weight=5", "λ=5 & more", "--label", "cql", "CQL", "--label", "two", "Two"


def test_a_papers_table_has_labels_in_order_and_bolds_only_beyond_the_noise(cli, tmp_path):
    labels = ablation(tmp_path)
    lines = cli("table", tmp_path, "--layout", "wide", "--format", "latex", *labels).out.splitlines()
    assert lines[0] == r"\begin{tabular}{lr@{}lr@{}l}"
    assert lines[2] == r"dataset & \multicolumn{2}{c}{$\lambda$=5 \& more} & \multicolumn{2}{c}{CQL cql-weight=1} \\"
    assert lines[4] == r"Two & 69.0&~$\pm$~1.0 & 70.0&~$\pm$~20.0 \\"
    assert lines[5] == r"one & \textbf{21.0}&~$\pm$~1.0 & $-$6.0&~$\pm$~\phantom{0}1.0 \\"
    assert lines[7] == r"mean & 45.0&~$\pm$~1.0 & 32.0&~$\pm$~\phantom{0}9.5 \\"
    assert "over 3 seeds" in lines[-1]
    assert "cql λ=1" in cli("table", tmp_path, "--label", "cql-weight", "λ").out
    assert "would merge" in cli.error("table", tmp_path, "--label", "one", "two")
    assert "Did you mean cql cql-weight=5?" in cli.error("table", tmp_path, "--label", "cql cql_weight=5", "x")


def test_a_method_whose_seeds_diverge_is_not_flattered(cli, tmp_path):
    write_runs(tmp_path / "a", [10.0, 11.0, 12.0, 13.0], cql_weight=1.0)
    write_runs(tmp_path / "b", [90.0, 91.0, "diverged", "diverged"], cql_weight=5.0)
    shown = cli("table", tmp_path, "--layout", "wide", "--format", "latex").out
    assert "textbf" not in shown and "(2; 2 diverged)" in shown
    assert columns(cli.json("table", tmp_path, "--layout", "improvement"), "probability") == [(0.5,)]
    assert columns(cli.json("table", tmp_path, "--layout", "aggregates"), "statistic", "value", "failed")[-1] == (
        "optimality gap",
        9.5,
        2,
    )


def test_figures_are_vector_files_with_the_users_labels(cli, tmp_path):
    labels = ablation(tmp_path / "runs")
    flags = "table", tmp_path / "runs", "--plots", tmp_path / "plots", *labels
    cli(*flags, "--plot-formats", "pdf", "svg", "--metrics", "eval/return_mean")
    drawn = (tmp_path / "plots/curves-eval-return_mean.svg").read_text()
    assert all(f"{text} -->" in drawn for text in ("λ=5 &amp; more", "Two", "gradient steps", "return"))
    assert b"/Type3" not in (tmp_path / "plots/aggregates.pdf").read_bytes()
    assert "Did you mean eval/return_mean?" in cli("table", *flags[1:], "--metrics", "eval/return", status=2).err


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_names_stay_text_and_the_report_is_self_contained(cli, tmp_path):
    for weight in 1.0, 100.0:
        write_runs(tmp_path / f"runs/{weight}", [-5.0, weight], data=AWKWARD, cql_weight=weight)
    rows = list(csv.DictReader(io.StringIO(cli("table", tmp_path, "--format", "csv").out)))
    assert [(row["dataset"], row["mean"]) for row in rows] == [(f"'{AWKWARD}", "47.5"), (f"'{AWKWARD}", "-2.0")]

    cli("table", tmp_path / "runs", "--html", tmp_path / "report.html", "--plots", tmp_path / "plots")
    page = Page((tmp_path / "report.html").read_text())
    assert AWKWARD in page.texts and "b" not in page.tags
    assert [link[:22] for link in page.links] == ["data:image/png;base64,"] * 5
    kinds = ["aggreg", "curves", "improv", "profil", "sensit"]
    assert sorted(plot.name[:6] for plot in (tmp_path / "plots").iterdir()) == kinds


def test_markup_in_a_header_a_cell_or_a_note_stays_text():
    name = """</td><script>alert("&amp;'")</script>{{ 7 * 7 }}"""
    page = Page(Table([name], [[name]], [name]).render("html"))
    assert page.texts.count(name) == 3 and "script" not in page.tags


@given(st.text(st.sampled_from(AWKWARD + "`!() "), min_size=1).map(str.strip).filter(bool))
def test_markdown_shows_any_name_as_typed(name):
    from markdown_it import MarkdownIt

    page = Page(MarkdownIt("gfm-like", {"linkify": False}).render(Table(["x"], [[name]]).render("markdown")))
    assert [text for text in page.texts if text.strip()] == ["x", name]


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler")
def test_latex_compiles_and_shows_names_as_typed(tmp_path):
    names = ["first", "[1pt]", "*star", r"\input{x}", "=5%<a>&|#--"]
    table = Table(["name", "x"], [[name, "-1 ± 2"] for name in [*names, AWKWARD, "αλΩ", "ϵ≤10⁴→∞"]], [AWKWARD]).render(
        "latex"
    )
    source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}\end{{document}}"
    (tmp_path / "t.tex").write_text(source)
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "t"], cwd=tmp_path, check=True, input=b"")
    shown = subprocess.check_output(["pdftotext", "-raw", tmp_path / "t.pdf", "-"], text=True).replace(" ", "")
    assert all(name in shown for name in names)


def test_estimates_stand_beside_scores_or_in_their_place(cli, data_file, tmp_path):
    jo.train("bc", data_file, tmp_path / "scored", {"hidden": (4,)}, steps=5, env="Pendulum-v1", eval_episodes=1)
    jo.train("bc", data_file, tmp_path / "unscored", {"hidden": (4,)}, steps=5, action_low=(-2,), action_high=(2,))
    assert "1 finished runs have no score" in cli("table", tmp_path).out
    model = "--steps", 200, "--discount", 0.5, "--hidden", 8, "--estimator", "fqe"
    [ranked] = cli.json("ope", "policy", tmp_path / "scored", "--data", data_file, *model)["ranking"]
    scored, unscored = cli.json("table", tmp_path, "--ope", "--layout", "runs", *model)["rows"]
    assert (scored["measure"], scored["value"] < -100) == ("final return", True)
    assert (unscored["measure"], unscored["value"]) == ("estimate", unscored["estimate"])
    assert [scored["estimate"], unscored["estimate"]] == pytest.approx([ranked["value"]] * 2)
    data_file.unlink()
    assert "with --data" in cli.error("table", tmp_path, "--ope")
