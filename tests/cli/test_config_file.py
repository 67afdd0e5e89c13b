"""Settings come from a TOML file as they would from flags, for one agent or several."""

import shutil
from pathlib import Path

import pytest

import jaxrl_offline as jo
from jaxrl_offline import sweeps

SHARED = 'data = "data.npz"\nout = "runs"\n'


@pytest.fixture
def plan(cli, data_file, tmp_path, monkeypatch):
    """The jobs of a file, without the time that timing them takes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sweeps.Job, "seconds", lambda job: 0.0)

    def plan(text, *flags, agents=()):
        Path("x.toml").write_text(text)
        return cli.json("sweep", *agents, "--config", "x.toml", "--dry-run", *flags)["jobs"]

    return plan


def test_a_file_trains_the_same_run_as_its_flags(cli, plan):
    text = '\ufeffagent = "BC"\nSteps = 3e0\nhidden = [4, 4]\nactor_lr = 1\nstandardize = false\naction-low = -2\n'
    Path("x.toml").write_text(text + 'env = "none"\ndropout = "none"\nactor-residual = true\n' + SHARED)
    cli("train", "--config", "x.toml", "--actor-lr", 0.5)
    flags = "--steps", 3, "--hidden", 4, 4, "--actor-lr", 0.5, "--no-standardize", "--action-low", -2, "--env", "none"
    cli("train", "bc", "--data", "data.npz", *flags, "--actor-residual", True, "--out", "flags")
    assert Path("runs/seed-0/config.json").read_text() == Path("flags/seed-0/config.json").read_text()


def test_each_agent_has_its_own_grid_and_flags_override_both(plan):
    text = f"""{SHARED}steps = 50\nseeds = [0, 1]\ndiscount = 0.9
        [agents.iql]
        steps = 70
        grid.beta = [1, 10]
        grid.expectile = [0.6, 0.8]
        [agents.td3bc.grid]
        hidden = [[4, 4], [8]]"""
    jobs = plan(text)
    assert [(job["job"].split()[0], job["runs"], job["steps"]) for job in jobs] == [
        ("iql", 8, 70),
        ("td3bc", 2, 50),
        ("td3bc", 2, 50),
    ]
    assert jobs[0]["settings"] == {"discount": [0.9], "beta": [1, 10], "expectile": [0.6, 0.8], "seeds": [[0, 1]]}
    [job] = plan(text, "--steps", 9, "--beta", 2, "--grid", "expectile=0.5", "--seeds", 3, agents=["iql"])
    assert (job["runs"], job["steps"], job["settings"]["beta"], job["settings"]["expectile"]) == (1, 9, [2], [0.5])


def test_each_dataset_can_take_its_own_preset(plan, fields):
    shutil.copy("data.npz", "hopper-medium-v2.npz")
    jo.save_dataset(jo.load_dataset(fields | {"rewards": 1 - fields["rewards"]}), "antmaze-umaze-v2.npz")
    text = 'agent = "iql"\nenv = "none"\nout = "runs"\ndata = ["hopper-medium-v2.npz", "antmaze-umaze-v2.npz"]\n'
    jobs = plan(text + 'preset = "auto"')
    assert [job["settings"].get("reward_shift") for job in jobs] == [None, [-1]]
    swapped = plan(text + 'preset = ["antmaze-umaze-v2", "hopper-medium-v2"]')
    assert [job["settings"].get("expectile") for job in swapped] == [[0.9], None]


@pytest.mark.parametrize(
    "text, message",
    [
        ('agent = "iql"\nexpectil = 0.9', "x.toml: iql has no setting expectil. Did you mean expectile?"),
        ("[agents.iql]\nbeta = -1", "x.toml, agent iql: beta: --beta must be above 0"),
        ('agent = "iql"\nbeta = [1, 2]', "x.toml: beta: It takes one value"),
        ('agent = "iql"\nsteps = 1.5', "x.toml: steps: It takes whole numbers"),
        ('agent = "iql"\ngrid.bta = [1]', "x.toml: grid: This agent has no setting 'bta'. Did you mean beta?"),
        ('agents = ["iql", "bc"]\nexpectile = 0.9', "bc has no setting expectile. Move it"),
        ('agent = "iql"\n[cql]\nbeta = 1', "[agents.cql]"),
        ('agent = "iql"\nactor-lr = 1\nactor_lr = 2', "actor-lr and actor_lr are one setting"),
        ("agent = iql", "x.toml: not TOML: Invalid value (at line 3"),
        ('agent = "mine.py"', "run only if you name it"),
        ("[agents.mine.py]", "run only if you name it"),
        ('agent = "iql"\nenv = "mine:Own-v0"', "x.toml"),
        ('[agents.iql]\nout = "a"\n[agents.bc]', "for the whole sweep"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, message, cli, plan):
    Path("mine.py").write_text("raise SystemExit('imported')")
    Path("x.toml").write_text(SHARED + text)
    assert message in cli.error("sweep", "--config", "x.toml") and not Path("runs").exists()


def test_a_dry_run_times_what_is_left_and_writes_nothing(cli, data_file, tmp_path):
    flags = "sweep", "awr", "--data", data_file, "--hidden", 4, "--steps", 20, "--out", tmp_path / "runs"
    [job] = cli.json(*flags, "--dry-run")["jobs"]
    assert job["seconds"] > 0 and not (tmp_path / "runs").exists()
    cli(*flags)
    assert "About 0 s" in (shown := cli(*flags, "--dry-run").out) and "hidden=4" in shown
