"""The verdict of ope policy: held-out episodes, rules, clusters and horizons."""

import dataclasses
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from judging import GOOD, MDP, UNIFORM, episodes_and_warnings, exact
from locations import STORED

import jaxrl_offline as jo
from jaxrl_offline.estimators import fqe, rank_policies
from jaxrl_offline.ope.policy import candidates
from jaxrl_offline.runs.folder import RunFolder


@pytest.mark.slow
def test_a_verdict_that_hangs_on_the_horizon_is_a_question(cli, tmp_path):
    """Treating costs 1, and earns 1.3 at the next visit, which the third never has."""
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=(1500, 3))
    treated = np.pad(action[:, :-1], [(0, 0), (1, 0)])
    reward = 1.3 * treated - action + rng.normal(0, 0.1, action.shape)
    table = {"obs_0": treated, "action": action, "reward": reward, "episode": np.arange(4500) // 3}
    table = pd.DataFrame({name: x.ravel() for name, x in table.items()}).assign(terminal=0, propensity=0.5)
    table.to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "treat.py").write_text("import numpy as np\npolicy = lambda x: np.ones(len(x), int)\n")
    command = "ope", "policy", tmp_path / "treat.py", "--data", tmp_path / "log.csv", "--discount", 0.9
    command += "--steps", 1500, "--hidden", 16
    asked = cli.json(*command)
    assert asked["verdict"] == "untrusted" and "pass --horizon 3" in asked["verdict_details"]["causes"][0]
    assert [cli.json(*command, "--horizon", x)["verdict"] for x in (3, "unlimited")] == ["worse", "better"]


QUICK = "--steps", 100, "--hidden", 4


def visits(episodes=1000, seed=0):
    """Two visits each and two episodes a user. A call earns 1 if obs is positive, and each user adds their own."""
    rng = np.random.default_rng(seed)
    episode = np.arange(2 * episodes) // 2
    obs, action = rng.normal(size=2 * episodes), rng.integers(2, size=2 * episodes)
    reward = action * np.sign(obs) + rng.normal(size=episodes)[episode // 2]
    columns = {"episode": episode, "step": np.arange(2 * episodes) % 2, "obs": obs, "action": action, "reward": reward}
    return pd.DataFrame(columns).assign(terminal=lambda x: x.step, propensity=0.5, owner=episode // 2)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    visits().to_csv(folder / "log.csv", index=False)
    config = {"hidden": (8,), "critics": 2, "critic_lr": 0.01}
    jo.train("ensemble", folder / "log.csv", folder / "all", config, steps=200)
    jo.train("ensemble", folder / "log.csv", folder / "held", config, steps=200, holdout=0.6)
    return folder


def test_only_held_out_episodes_judge_a_run(cli, trained, tmp_path):
    found = cli.json("ope", "policy", trained / "held", *QUICK, "--html", tmp_path / "page.html")
    assert (found["verdict"], found["episodes"]) == ("better", 600)
    assert found["verdict_details"]["gain"]["low"] < 1 and "Assumptions" in (tmp_path / "page.html").read_text()
    notes = " ".join(cli.json("table", trained / "held", "--ope", *QUICK)["notes"])
    assert "Verdict: better" in notes and "Only the 600 episodes held out" in notes


def test_training_episodes_give_numbers_and_no_verdict(cli, trained):
    text = cli("ope", "policy", trained / "all", "--data", trained / "log.csv", *QUICK).out
    assert text.startswith("Verdict: untrusted") and "trained on episodes that it is judged on" in text.splitlines()[1]
    assert "logging policy  " in text
    policy = jo.load_policy(trained / "all")
    ranking = rank_policies({"it": policy}, jo.load_dataset(trained / "log.csv"), fqe.Config(steps=100, hidden=(4,)))
    assert ranking.verdict.outcome == "untrusted" and "trained on" in ranking.verdict.causes[0]


def test_a_loaded_policy_knows_its_training_episodes_after_its_folder_is_gone(trained, tmp_path):
    policy = jo.load_policy(shutil.copytree(trained / "all", tmp_path / "run"))
    shutil.rmtree(tmp_path / "run")
    for log, outcome in (visits(), "untrusted"), (visits(seed=1), "better"):
        ranking = rank_policies({"it": policy}, jo.load_dataset(log), fqe.Config(steps=100, hidden=(4,)))
        assert ranking.verdict.outcome == outcome


def test_episodes_are_known_in_a_changed_file(trained, tmp_path):
    log = visits()
    fresh = visits(500, seed=1).assign(episode=lambda x: x.episode + 5000)
    jo.save_dataset(jo.load_dataset(log), tmp_path / "converted.hdf5")
    shuffled = log.assign(episode=log.episode * 7919 % 1000).sample(frac=1, random_state=0)
    for copy in tmp_path / "converted.hdf5", shuffled, pd.concat([fresh, log]):
        assert episodes_and_warnings(trained / "held/seed-0", copy) == (600, "")
        assert "trained on episodes" in episodes_and_warnings(trained / "all/seed-0", copy)[1]
    episodes, doubt = episodes_and_warnings(trained / "held/seed-0", log[:400])
    assert 100 < episodes < 140 and not doubt
    assert "trained on episodes" in episodes_and_warnings(trained / "all/seed-0", log[:40])[1]
    assert episodes_and_warnings(trained / "held/seed-0", log.round(5)) == (600, "")
    assert episodes_and_warnings(trained / "all/seed-0", fresh) == (500, "")


def test_a_warm_start_inherits_what_was_seen(trained, tmp_path):
    jo.train("ensemble", visits(seed=2), tmp_path, {"hidden": (8,), "critics": 2}, steps=1, init_from=trained / "all")
    assert "trained on episodes" in episodes_and_warnings(tmp_path / "seed-0", visits())[1]


def test_a_run_with_no_record_is_doubted_until_vouched_for(tmp_path):
    run = RunFolder(shutil.copytree(STORED / "run-v1/cql/seed-0", tmp_path / "run"))
    data = jo.load_dataset(STORED / "dataset-v1.hdf5")
    part = jo.data.select_episodes(data, [0])

    def warnings(data, vouched):
        return " ".join(candidates.gather([run], data, assume_unseen=vouched).warnings[str(run.path)])

    assert "trained on episodes" in warnings(data, True)
    assert "--assume-unseen" in warnings(part, False) and not warnings(part, True)
    moved = json.loads(run.config_file.read_text())
    moved["data"]["source"] = str(STORED / "dataset-v1.hdf5")
    run.config_file.write_text(json.dumps(moved))
    run = RunFolder(run.path)  # a folder reads its record once
    assert "trained on episodes" in warnings(jo.data.join(jo.data.select_episodes(data, [1, 2]), part), True)


def test_users_on_both_sides_void_the_verdict(cli, trained, tmp_path):
    found = cli.json("ope", "policy", trained / "held", "--cluster", "owner", *QUICK)
    assert found["verdict"] == "untrusted" and "Train with --cluster" in found["verdict_details"]["causes"][0]
    flags = "--hidden", 2, "--steps", 1, "--holdout", 0.6, "--cluster", "owner", "--out", tmp_path
    cli("train", "bc", "--data", trained / "log.csv", *flags)
    found = cli.json("ope", "policy", tmp_path, *QUICK)
    assert found["verdict"] != "untrusted" and "600 episodes in 300 independent clusters" in found["notes"][0]


def test_rules_from_a_column_and_a_file_agree_and_a_repeated_id_is_found(cli, tmp_path):
    log = visits().assign(rule_sign=lambda x: 1 * (x.obs > 0), rule_never=0).rename(columns={"owner": "user_id"})
    log.sample(frac=1, random_state=0).to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "rule.py").write_text("def policy(observations):\n    return 1 * (observations[:, 0] > 0)\n")
    flags = "--data", tmp_path / "log.csv", "--candidates", "rule_*", "--discount", 1, *QUICK
    found = cli.json("ope", "policy", tmp_path / "rule.py", *flags)
    first, second, never = found["ranking"]
    assert never["path"] == "rule_never" and first["value"] == pytest.approx(second["value"])
    assert found["verdict"] == "better" and first["versus_behavior"]["low"] < 1 < first["versus_behavior"]["high"]
    assert "judged as with --cluster user_id" in found["notes"][-1]
    returns = log.groupby("user_id").reward.sum() / 2
    assert found["behavior"]["high"] - found["behavior"]["low"] == pytest.approx(3.92 * returns.sem(), rel=0.08)

    (tmp_path / "rule.py").write_text("x = 1")
    assert "defines policy(observations)" in cli.error("ope", "policy", tmp_path / "rule.py", *flags)


@pytest.mark.parametrize(
    ("estimator", "discount", "horizon", "logged"),
    [("wdr", 1.0, 4, True), ("wdr", 0.8, 2, False), ("fqe", 1.0, 4, True), ("wdr", 1.0, 7, True)],
)
@pytest.mark.slow_except("wdr-1.0-4-True")
def test_a_finite_horizon_gives_the_exact_value(estimator, discount, horizon, logged):
    data = MDP.simulate(UNIFORM, 3000, time_limit=4)
    data = data if logged else dataclasses.replace(data, behavior_log_prob=None)
    policies = {"good": lambda observation: GOOD[observation[:, 0].astype(int)]}
    config = fqe.Config(discount=discount, steps=1500, hidden=(32,))
    ranking = rank_policies(policies, data, config, estimator=estimator, horizon=horizon)
    assert ranking.policies[0].estimate.value == pytest.approx(exact(GOOD, discount, horizon), abs=0.1)
    assert ranking.behavior.value == pytest.approx(exact(UNIFORM, discount, horizon), abs=0.1)
    assert ranking.verdict.outcome == "better" and (ranking.sensitivity is None) == logged
