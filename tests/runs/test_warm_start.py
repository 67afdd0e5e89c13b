"""A warm start keeps its run's weights, and refuses a run that does not fit."""

import numpy as np
import pytest

import jaxrl_offline as jo


def test_a_warm_start_keeps_the_weights_and_normalisers(fields, tmp_path):
    [first] = jo.train("bc", fields, tmp_path / "first", {"hidden": (4,), "actor_lr": 0.01}, steps=50)
    other = fields | {x: 3 * fields[x] + 1 for x in ("observations", "next_observations")}
    other["actions"] = fields["actions"] / 2
    [second] = jo.train(
        "bc", other, tmp_path / "second", {"hidden": (4,), "actor_lr": 1e-9}, steps=1, init_from=first.path
    )
    before, after = (jo.load_policy(run.path)(fields["observations"]) for run in (first, second))
    np.testing.assert_allclose(after, before, atol=1e-5)
    with pytest.raises(jo.InputError, match="first"):
        jo.train("bc", other, tmp_path / "wider", {"hidden": (5,)}, steps=1, init_from=first.path)
    assert not (tmp_path / "wider").exists()


def test_a_warm_start_is_refused_other_bounds(fields, tmp_path):
    jo.train("bc", fields, tmp_path / "first", {"hidden": (2,)}, steps=1)
    for data, bounds in (fields, {"action_high": (9,)}), (fields | {"actions": 3 * fields["actions"]}, {}):
        with pytest.raises(jo.InputError, match="bounds"):
            jo.train("bc", data, tmp_path / "second", {"hidden": (2,)}, steps=1, init_from=tmp_path / "first", **bounds)
