"""DR beats IPS on classification sets turned into bandits."""

import numpy as np
import pytest


@pytest.mark.slow
def test_dr_beats_ips_without_bias_on_a_classification_set(reproduce, tmp_path):
    x = np.random.default_rng(0).normal(size=(800, 3))
    label = np.argmax(x + 0.5 * np.random.default_rng(1).gumbel(size=x.shape), axis=1)
    np.savetxt(tmp_path / "toy.csv", np.column_stack([x, label]), delimiter=",", header="a,b,c,label", comments="")
    [bias], [rmse] = reproduce("dudik2011", "--data-dir", tmp_path, "--sets", "toy", "--repeats", 200)
    assert bias["largest z of ips, dr"] < 3 and rmse["dr ours"] < rmse["ips"] < rmse["dm ridge"]


def test_dr_beats_ips_on_a_uci_set(reproduce, shared):
    [bias], [rmse] = reproduce("dudik2011", "--data-dir", shared / "data/uci", "--sets", "yeast", "--repeats", 100)
    assert bias["largest z of ips, dr"] < 3 and rmse["dr ours"] < rmse["ips"]
