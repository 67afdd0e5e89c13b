"""A run's checkpoints and stored settings reproduce its policies."""

import jax
import numpy as np

import jaxrl_offline as jo
from jaxrl_offline.runs.folder import RunFolder

TINY = "--hidden", 4, "--batch-size", 8, "--actor-lr", 0.01


def test_checkpoints_are_the_policies_of_their_steps(cli, data_file, fields, tmp_path):
    train = "train", "bc", "--data", data_file, *TINY, "--env", "Pendulum-v1", "--eval-episodes", 1
    cli(*train, "--steps", 30, "--keep-every", 10, "--out", tmp_path / "long")
    cli(*train, "--steps", 10, "--out", tmp_path / "short")
    observations = fields["observations"]
    early = jo.load_policy(tmp_path / "short")(observations)
    assert jo.load_policy(tmp_path / "long", step=10)(observations).tolist() == early.tolist()
    assert not np.allclose(jo.load_policy(tmp_path / "long")(observations), early)

    cli("export", tmp_path / "long", "--step", 10, "--out", tmp_path / "policy")
    exported = jax.export.deserialize(bytearray((tmp_path / "policy").read_bytes()))
    np.testing.assert_allclose(exported.call(observations), early, atol=1e-5)
    scores = [
        [run["return_mean"] for run in cli.json("evaluate", *words, "--episodes", 1)["runs"]]
        for words in ([tmp_path / "long", "--step", "all"], [tmp_path / "short"])
    ]
    assert len(set(scores[0])) == 3 and scores[0][:1] == scores[1]
    quick = "--steps", 20, "--hidden", 2, "--estimator", "fqe"
    ranking = cli.json("ope", "policy", tmp_path / "long", "--step", 10, 30, *quick)["ranking"]
    assert sorted(run["path"].rpartition("@")[2] for run in ranking) == ["10", "30"]
    assert "only of 10, 20, 30" in cli.error("evaluate", tmp_path / "long", "--step", 15)


def test_config_repeats_a_run_and_flags_change_it(cli, data_file, tmp_path):
    flags = "--data", data_file, *TINY, "--steps", 20, "--seeds", 3, "--holdout", 0.2
    cli("train", "bc", *flags, "--out", tmp_path / "a")
    stored = tmp_path / "a/seed-3/config.json"
    cli("train", "bc", "--config", stored, "--out", tmp_path / "b")
    cli("train", "bc", "--config", stored, "--actor-lr", 0.5, "--out", tmp_path / "c")
    first, again, changed = (RunFolder(tmp_path / name / "seed-3").metrics() for name in "abc")
    assert first == again != changed
