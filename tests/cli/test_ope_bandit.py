"""ope bandit, on logs as people save them."""

import re

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="module")
def shop():
    """Coupons help in the north only, and the log's policy favours them there. The target is worth 0.5."""
    rng, rows = np.random.default_rng(0), 4000
    north, age = rng.random(rows) < 0.5, rng.normal(40, 10, rows)
    chance = np.where(north, 0.8, 0.3)
    coupon = rng.random(rows) < chance
    columns = {
        "Offer": np.where(coupon, "Coupon", "none"),
        "Spend": north * coupon + (age - 40) / 10 + 0.2 * rng.normal(size=rows),
        "p": np.where(coupon, chance, 1 - chance),
        "target_action": "coupon",
        "region": np.where(north, "N", "S"),
        "age": age,
    }
    return pd.DataFrame(columns)


FLAGS = "--action", "offer", "--reward", "spend", "--context", "region", "age"


def test_a_log_with_named_actions_and_context(cli, shop, tmp_path):
    shop.to_parquet(tmp_path / "log.parquet")
    found = cli.json(
        "ope", "bandit", tmp_path / "log.parquet", *FLAGS, "--propensity", "p", "--plot", tmp_path / "a.svg"
    )
    widths = {name: x["high"] - x["low"] for name, x in found["estimates"].items() if name != "dm"}
    assert found["verdict"] == "better" and found["estimates"]["dm"]["low"] is None
    assert len(widths) == 7 and widths["dr"] < 0.8 * widths["ips"] and not found["warnings"]
    assert found["estimates"]["dr"]["value"] == pytest.approx(0.5, abs=0.05)
    weight = (shop.Offer == "Coupon") / shop.p
    assert found["estimates"]["ips"]["value"] == pytest.approx((weight * shop.Spend).mean())
    assert found["effective_sample_size"] == pytest.approx(weight.sum() ** 2 / (weight**2).sum())
    assert 0.05 < found["verdict_details"]["gain"]["low"] < 0.1 < found["verdict_details"]["gain"]["high"] < 0.15
    assert found["lower_bound"] < found["estimates"]["ips"]["low"]
    assert (tmp_path / "a.svg").read_text().count("switch_dr")


def test_estimated_propensities_are_declared(cli, shop, tmp_path):
    shop.to_csv(tmp_path / "log.csv")
    assert "--fit-propensity" in cli.error("ope", "bandit", tmp_path / "log.csv", *FLAGS)
    text = cli("ope", "bandit", tmp_path / "log.csv", *FLAGS, "--fit-propensity").out
    assert "The propensities are estimated" in text and "better than the logging policy" in text
    assert float(re.search(r"\nips +(\S+)", text)[1]) == pytest.approx(0.5, abs=0.06)


def test_the_open_bandit_sample_has_too_few_clicks(cli, shared):
    flags = "--action", "item_id", "--reward", "click", "--propensity", "propensity_score", "--target", "uniform"
    text = cli("ope", "bandit", shared / "data/obd/bts/men/men.csv.gz", *flags, "--context", "user_feature_*").out
    assert "only 69 rows with" in text and "too few to rank" in text and "Do not rely on this" in text
