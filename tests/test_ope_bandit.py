"""ope bandit, on logs as people save them."""

import re

import numpy as np
import pandas as pd
import pytest

import jaxrl_offline as jo
from jaxrl_offline.io.tables.bandit import BanditColumns, read_bandit_table

CLEAN = """\
action,reward,propensity,target_0,target_1
0,1.5,0.5,0.25,0.75
1,-2,0.125,1,0
1,1250,0.25,0.5,0.5
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SPELLINGS = {
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title and blank rows": "Export, March\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
    "Excel's separator line": "sep=;\n" + SEMICOLONS,
    "case and spaces": CLEAN.upper().replace(",", " , ").replace("_", " "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "thousands": CLEAN.replace("1250", '"1,250"'),
    "European thousands": SEMICOLONS.replace("1250", "1.250,00"),
    "percent and a typeset minus": CLEAN.replace("0.125", "12.5%").replace("-", "\u2212"),
    "actions as floats": CLEAN.replace("\n0,", "\n0.0,").replace("\n1,", "\n1.0,"),
    "actions as truth values": CLEAN.replace("\n0,", "\nFALSE,").replace("\n1,", "\nTRUE,"),
}


@pytest.mark.parametrize("text", [CLEAN, *SPELLINGS.values()], ids=["clean", *SPELLINGS])
def test_spellings_give_the_same_values(tmp_path, text):
    (tmp_path / "log.csv").write_bytes(text.encode())
    table = read_bandit_table(tmp_path / "log.csv")
    expected = [0, 1, 1], [1.5, -2, 1250], [0.5, 0.125, 0.25], [[0.25, 0.75], [1, 0], [0.5, 0.5]]
    assert tuple(field.tolist() for field in table[:4]) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.125", "0", r"propensity, row 2 \(line 3\): 0 is not above 0"),
        ("0.125", "-0.1", "propensity, row 2.* not above 0"),
        ("0.125", "NaN", "propensity, row 2.* not a finite"),
        ("0.125", "", "propensity, row 2.* empty cell"),
        ("0.125", "1.2", "propensity, row 2.* above 1"),
        ("0.75", "0.6", "target_0 to target_1, row 1.* 0.85 is their sum"),
        (",1,0\n", ",1.5,-0.5\n", "target_1, row 2.* negative"),
        ("\n1,-2", "\n2,-2", "action, row 2.* no column"),
        ("\n1,-2", "\n0.5,-2", "action, row 2.* discrete"),
        ("1250", "12,50", "line 4 has 6 cells"),
        ("reward", "rewrd", "Did you mean rewrd.* --reward"),
        ("target_1", "Propensity", "two columns are named propensity"),
    ],
)
def test_faults_are_refused_by_column_and_row(cli, tmp_path, old, new, message):
    (tmp_path / "log.csv").write_text(CLEAN.replace(old, new))
    assert re.search(f"log.csv: .*{message}", cli.error("ope", "bandit", tmp_path / "log.csv"))


def test_a_doubtful_comma_needs_the_flag(tmp_path):
    (tmp_path / "log.csv").write_text("action;reward;propensity;target_action\n0;1,250;1;0\n")
    with pytest.raises(jo.InputError, match=r"reward, row 1.*--decimal"):
        read_bandit_table(tmp_path / "log.csv")
    for mark, value in ("comma", 1.25), ("point", 1250):
        assert read_bandit_table(tmp_path / "log.csv", BanditColumns(decimal=mark)).reward == [value]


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
