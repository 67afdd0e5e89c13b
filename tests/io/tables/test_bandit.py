"""A bandit log reads the same however it was saved, or its fault is named."""

import re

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
