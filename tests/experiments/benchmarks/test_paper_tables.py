"""Presets and published scores against their sources, and the tables that set runs beside them."""

import csv
import itertools
import json

import numpy as np
import pytest
from locations import EXAMPLE
from scored_runs import write_runs

import jaxrl_offline as jo
from jaxrl_offline import settings
from jaxrl_offline.agents import registry
from jaxrl_offline.experiments.benchmarks import paper_tables, presets, stand_in
from jaxrl_offline.experiments.benchmarks.snapshots import Snapshot
from jaxrl_offline.runs.options import Options

SHORT = "--steps", 5, "--seeds", 0, "--eval-episodes", 1
CORL = {"bc": "BC", "td3bc": "TD3+BC", "iql": "IQL", "awac": "AWAC", "cql": "CQL", "rebrac": "ReBRAC", "dt": "DT"}
CORLS_DATASETS = [dataset for dataset in presets.ROWS if "random" not in dataset]


def write_as_published(folder, dataset, scores, **changes):
    preset = presets.preset("cql", dataset)
    whole = {"data": dataset, "env": preset.env, "steps": preset.steps, "rows": (presets.ROWS[dataset] or 5000) - 1}
    options = dict(preset.options)
    whole["episodes"] = options.pop("eval_episodes", 10)
    write_runs(folder, scores, **whole | {"options": options} | preset.config | changes)


def shown(cli, out, *flags):
    return cli.json("reproduce", "d4rl", "--no-train", "--agents", "cql", "--out", out, *flags)


def with_runs(table):
    return [row for row in table["comparison"] if row["ours"] is not None]


def test_published_scores_and_rebracs_penalties_match_their_source(shared):
    rows = {}
    for name in "published_scores.csv", "published_scores_more.csv":
        listed = csv.DictReader((shared / "reference" / name).read_text().splitlines())
        rows |= {(row["source"], row["algorithm"], row["dataset"]): row for row in listed}
    sources = {(agent, x): ("CORL", name) for agent, name in CORL.items() for x in CORLS_DATASETS}
    for dataset in presets.FAMILIES["locomotion"]:
        sources["ensemble", dataset] = "CORL", "EDAC"
        sources["rebrac", dataset] = "ReBRAC paper runs", "ReBRAC"
        sources["bear", dataset] = "Official code re-run by d3rlpy", "BEAR"
        sources |= {(agent, dataset): ("OfflineRL-Kit", agent.upper()) for agent in ("mopo", "combo", "mobile")}
    for (agent, dataset), source in sources.items():
        known = presets.published(agent, dataset)
        row = rows[*source, dataset[:-2] + known.version]
        assert known[:2] == (float(row["score"]), float(row["std"]))
        assert row["where_read"].split()[0].removeprefix("github.com/") in known.source
        if source[0] == "ReBRAC paper runs":
            config = presets.preset(agent, dataset).config
            assert row["table"].endswith(f"actor_bc={config['actor_penalty']} critic_bc={config['critic_penalty']}")


def test_the_random_sets_and_ogbenchs_scores_match_their_source(shared):
    listed = csv.DictReader((shared / "reference/published_scores_goals_pixels.csv").read_text().splitlines())
    rows = {(x["benchmark"], x["dataset"], x["agent"]): (float(x["mean"]), float(x["std"])) for x in listed if x["std"]}
    of_fql = {key[1:]: scores for key, scores in rows.items() if key[0] == "ogbench-singletask"}
    assert len(of_fql) == 125
    for (dataset, agent), scores in of_fql.items():
        assert (presets.published if "singletask" in dataset else presets.published_mean)(agent, dataset)[:2] == scores
    for dataset in presets.FAMILIES["random"]:
        for agent, name in {"cql": "cql", "awac": "awac", "td3bc": "td3bc-tuned", "rebrac": "rebrac"}.items():
            known = presets.published(agent, dataset)
            assert known[:2] == rows["d4rl", dataset[:-2] + known.version, name]
    on_the_curve = presets.published("cql", "halfcheetah-random", 100_000)
    assert on_the_curve[:2] == pytest.approx(rows["d4rl", "halfcheetah-random-v0@100k", "cql"], abs=0.05)


def test_ogbenchs_presets_are_tuned_by_log_and_credit_only_published_commands():
    def preset(agent, log):
        return presets.preset(agent, f"{log}-singletask-task2-v0")

    assert [preset("iql", f"{log}-play").config["beta"] for log in ("cube-double", "scene", "puzzle-4x4")] == [
        0.3,
        10,
        3,
    ]
    assert preset("iql", "cube-single-play").config["hidden"] == (256,) * 4
    assert preset("rebrac", "antmaze-large-navigate").config["actor_penalty"] == 0.003
    assert preset("fql", "scene-play").source.startswith("the authors' commands")
    for log in (
        "cube-triple-play",
        "pointmaze-medium-navigate",
        "antmaze-large-stitch",
        "scene-noisy",
        "scene-play-sparse",
    ):
        assert "no command" in preset("fql", log).source
        assert presets.published("fql", f"{log}-singletask-task2-v0") is None


def test_ogbenchs_score_is_the_mean_of_its_last_three_evaluations(cli, tmp_path):
    task = "cube-single-play-singletask-task1-v0"
    preset = presets.preset("bc", task)
    write_runs(tmp_path, [90.0], env=preset.env, steps=1_000_000, rows=1_000_000, options={"standardize": False})
    file = tmp_path / "seed-0/config.json"
    run = json.loads(file.read_text())
    config = vars(registry.BUILT_IN["bc"].Config(**preset.config))
    run |= {"agent": "bc", "config": config, "data": run["data"] | {"source": preset.env}, "eval_episodes": 50}
    file.write_text(json.dumps(run))

    def shown_with(scores):
        lines = (json.dumps({"step": step, "eval/normalized_score": x}) + "\n" for step, x in scores.items())
        (tmp_path / "seed-0/metrics.jsonl").write_text("".join(lines))
        flags = "--no-train", "--agents", "bc", "--datasets", task, "--out", tmp_path
        [row] = with_runs(cli.json("reproduce", "ogbench", *flags))
        return row["ours"], row["not comparable"]

    assert shown_with({700_000: 0, 800_000: 30, 900_000: 60, 1_000_000: 90}) == (60, None)
    assert shown_with({500_000: 0, 1_000_000: 90}) == (90, "scored at its last step alone")


def test_every_preset_is_valid():
    datasets = [*presets.ROWS, *paper_tables.ogbench_datasets(presets.OGBENCH_LOGS)]
    methods = [*registry.FOR_EPISODES, *presets.VARIANTS]
    pairs = [pair for pair in itertools.product(methods, datasets) if paper_tables.has_preset(*pair)]
    assert set(itertools.product(CORL, CORLS_DATASETS)) < set(pairs)
    chosen = [(agent, presets.preset(agent, dataset)) for agent, dataset in [*pairs, ("awr", "quick")]]
    chosen += [(agent, stand_in.settings_for(agent, log)) for agent in registry.FOR_EPISODES for log in stand_in.ROWS]
    for agent, preset in chosen:
        if preset:
            definition = registry.find(presets.VARIANTS.get(agent, agent))
            assert preset.config.items() <= vars(settings.config_of(definition.Config, preset.config)).items()
            settings.check(Options(**preset.keywords))


def test_presets_treat_the_data_as_their_sources_do():
    scaled = [x for x in presets.FAMILIES["locomotion"] if presets.preset("iql", x).config["scale_rewards"]]
    assert scaled == ["hopper-medium-v2", "hopper-medium-replay-v2"]
    for agent, dataset in itertools.product(["rebrac", "ensemble"], presets.FAMILIES["locomotion"]):
        assert presets.preset(agent, dataset).options["standardize"] is False


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, None),
        ({"steps": 5000}, "5,000 of 1,000,000 steps"),
        ({"rows": 9000}, "0.9% of the data"),
        ({"data": "hopper_medium"}, "v0 data, published on v2"),
        ({"env": "Hopper-v5"}, "scored in Hopper-v5"),
        ({"cql_weight": 5.0}, "cql-weight=5"),
        ({"options": {"std_offset": 0.5}}, "std-offset=0.5"),
        ({"bfloat16": True}, "bfloat16"),
        ({"episodes": 1}, "1 of 10 evaluation episodes"),
    ],
)
def test_a_departure_from_the_published_run_is_labelled(cli, tmp_path, change, reason):
    write_as_published(tmp_path, "hopper-medium-v2", [60.0, 62.0, 64.0], **change)
    table = shown(cli, tmp_path)
    [row] = with_runs(table)
    assert (row["dataset"], row["published"], row["not comparable"]) == ("hopper-medium-v2", 59.08, reason)
    assert row["still different"] == "the actor's last layer starts orthogonal"
    if "env" not in change:
        assert (row["gap"], row["within spread"]) == (pytest.approx(2.92), None if reason else "yes")
        assert [row["cql"] for row in table["scores"] if row["cql"]] == ["62.0 ± 2.0 (3)" + "*" * bool(reason)]


def test_runs_that_the_table_leaves_out_are_named(cli, tmp_path):
    command = "reproduce", "d4rl", "--no-train", "--out", tmp_path
    assert "holds no runs" in cli(*command).err
    write_runs(tmp_path / "mine", [1.0, 2.0], data="my-log")
    assert f"2 runs, such as {tmp_path / 'mine/seed-0'}" in cli(*command).err


def test_cal_ql_has_a_column_of_its_own_beside_its_fine_tuned_score(cli, tmp_path):
    dataset = "antmaze-umaze-v2"
    write_as_published(tmp_path / "offline", dataset, [80.0])
    preset = presets.preset("cal-ql", dataset)
    options = {name: value for name, value in preset.options.items() if name != "eval_episodes"}
    write_runs(
        tmp_path / "online",
        [99.0],
        dataset,
        preset.env,
        2_000_000,
        999_999,
        episodes=100,
        options=options,
        **preset.config,
    )
    rows = with_runs(shown(cli, tmp_path, "--family", "antmaze"))
    found = [(row["method"], row["ours"], row["published"], row["not comparable"]) for row in rows]
    assert found == [("cql", 80.0, 92.75, None), ("cal-ql", 99.0, 99.75, None)]
    assert "a setting of cql" in cli.error("train", "iql", "--preset", f"cal-ql:{dataset}")


def test_the_latex_has_short_names_the_best_in_bold_and_means_by_family(cli, tmp_path):
    for i, dataset in enumerate(presets.FAMILIES["maze2d"]):
        write_as_published(tmp_path / f"usual-{i}", dataset, [10.0 * i - 0.1, 10.0 * i + 0.1])
        write_as_published(tmp_path / f"other-{i}", dataset, [7.9, 8.1], cql_weight=2.0)
    write_as_published(tmp_path / "alone", "pen-human-v1", [3.0])
    flags = "--no-train", "--agents", "cql", "iql", "--family", "maze2d", "--format", "latex", "--out", tmp_path
    latex = cli("reproduce", "d4rl", *flags).out.split("\n\n")[0]
    rows = {cells[0]: cells[1:] for cells in (line.removesuffix(r" \\").split(" & ") for line in latex.splitlines())}
    assert rows["dataset"] == [r"\multicolumn{2}{c}{CQL}", r"\multicolumn{2}{c}{CQL (a)}"]
    assert "(a) cql-weight=2" in latex
    numbers = {name: [cell.split("&")[0] for cell in cells] for name, cells in rows.items()}
    assert numbers["maze2d, mean"] == [r"\textbf{10.0}", "8.0"]
    assert numbers["maze2d-umaze-v1"] == ["0.0", r"\textbf{8.0}"]
    assert rows["maze2d-umaze-v1"][1].endswith("(2){*}")
    assert "pen-human-v1" in rows and "adroit, mean" not in rows and "data is" not in latex


@pytest.mark.slow
def test_reproduce_and_train_use_the_same_preset(cli, shared, tmp_path):
    folder = shared / "data/d4rl"
    flags = "--agents", "awr", "--datasets", "walker2d-medium", "--data-dir", folder, "--out", tmp_path / "a"
    table = cli.json("reproduce", "d4rl", *flags, *SHORT)
    train = "train", "awr", "--preset", "walker2d-medium-v2", "--data", folder / "walker2d-medium-v2.hdf5", *SHORT
    [alone] = cli.json(*train, "--out", tmp_path / "b")["runs"]
    assert alone["config"] == table["runs"][0]["config"] and alone["config"]["actor_lr"] == 2.5e-5
    [row] = with_runs(table)
    assert (row["ours"], row["published"]) == (pytest.approx(alone["normalized_score"]), None)
    assert table["scores"][6]["data"] == pytest.approx(100 * (2606 - 1.63) / (4592.3 - 1.63), abs=0.1)
    assert cli.json(*train, "--actor-lr", 1e-4, "--out", tmp_path / "c")["runs"][0]["config"]["actor_lr"] == 1e-4
    assert "has no halfcheetah-medium-v2.hdf5" in cli.error("reproduce", "d4rl", "--data-dir", tmp_path)
    assert "no published settings" in cli.error("reproduce", "d4rl", "--agents", "abm")
    assert "weeks" in cli("reproduce", "--list").out


@pytest.mark.slow
def test_an_outside_agent_joins_antmazes_table(cli, shared, tmp_path):
    flags = "--agents", "iql", EXAMPLE, "--datasets", "antmaze-umaze", "--data-dir", shared / "data/d4rl"
    table = cli.json("reproduce", "d4rl", *flags, *SHORT, "--out", tmp_path)
    iql, own = with_runs(table)
    assert (iql["published"], iql["ours"], own["published"], own["ours"]) == (77.0, 0, None, 0)
    assert "v0 data, published on v2" in iql["not comparable"] and own["method"].startswith("best_of_k")
    assert [row["dataset"] for row in table["scores"]] == list(presets.FAMILIES["antmaze"])


@pytest.mark.slow
def test_regrown_logs_are_built_scored_and_not_called_d4rl(cli, shared, tmp_path):
    sources = "--policies", shared / "data/policies", "--sample", shared / "data/d4rl/halfcheetah-medium-v2.hdf5"
    flags = "--scale", 0.002, "--agents", "bc", "--out", tmp_path
    table = cli.json("reproduce", "regrown", *sources, *flags, *SHORT)
    hopper = jo.load_dataset(tmp_path / "data/regrown-hopper.hdf5")
    cheetah = jo.load_dataset(tmp_path / "data/regrown-halfcheetah.hdf5")
    assert (hopper.env, len(hopper.episode_ends), cheetah.env, len(cheetah)) == (
        "d4rl:hopper",
        5,
        "d4rl:halfcheetah",
        2000,
    )
    snapshots = [Snapshot.read(shared / "data/policies", "hopper", number) for number in range(1, 6)]
    steps = hopper.steps
    errors = np.array([np.abs(snapshot(steps.observation) - steps.action).mean(axis=1) for snapshot in snapshots])
    by_episode = np.add.reduceat(errors, hopper.episode_starts, axis=1)
    assert by_episode.argmin(axis=0).tolist() == [0, 1, 2, 3, 4]  # each episode is nearest to its own snapshot
    log, clone = table["scores"]
    assert log["hopper"] == f"{100 * (hopper.episode_returns.mean() + 20.27) / 3254.57:.1f}"
    assert clone["halfcheetah"] == f"{table['runs'][0]['normalized_score']:.1f} (1) at 5"
    assert "NOT D4RL" in table["notes"][0]
    assert "--policies" in cli.error("reproduce", "regrown", "--datasets", "hopper", "--out", tmp_path / "other")
