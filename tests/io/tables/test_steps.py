"""A table gives the same episodes however it was saved, or a message that names the cause."""

import gzip
import random

import numpy as np
import pandas as pd
import pytest
from comparing import assert_same
from hypothesis import given
from hypothesis import strategies as st
from small_logs import EPISODES, numbered
from step_tables import CLEAN, HEADER, ROWS, lines

import jaxrl_offline as jo
from jaxrl_offline.data import Discrete
from jaxrl_offline.io.tables.bandit import BanditColumns, read_bandit_table


def test_a_clean_table_has_the_right_values(load):
    data = load(CLEAN)
    assert data.transitions.observation.tolist() == [[0.5, -1.25], [1.5, 2], [2.5, 1234.5], [10.5, 0]]
    assert data.transitions.next_observation[[0, 1, 3], 0].tolist() == [1.5, 2.5, 11.5]
    assert data.transitions.action.tolist() == [[0.25], [0.75], [-0.5], [1]]
    assert data.transitions.terminal.tolist() == [False, False, True, False]
    assert data.episode_returns.tolist() == [3.5, 1]


EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SPELLINGS = {
    "decimal commas": EUROPEAN,
    "grouped thousands": EUROPEAN.replace("1234,5", "1.234,5"),
    "quoted decimal commas": lines(*(",".join(f'"{x}"' for x in row.split(";")) for row in EUROPEAN.splitlines())),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "padding": CLEAN.replace(",", " , "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "truth words": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",True\n"),
    "header case": lines(HEADER.title().replace("_", " "), *ROWS),
    "title and blank rows": lines("Trial 4, exported by the ward", "", HEADER, ROWS[0], "", ",,,,,,", *ROWS[1:], " "),
    "interleaved": lines(HEADER, *(ROWS[i] for i in (4, 2, 0, 3, 1))),
    "index column": lines("," + HEADER, *(f"{i},{row}" for i, row in enumerate(ROWS))),
    "columns reversed": lines(*(",".join(row.split(",")[::-1]) for row in (HEADER, *ROWS))),
    "typographic minus": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_give_the_same_episodes(load, spelling):
    assert_same(load(SPELLINGS[spelling]), load(CLEAN))


def test_gzip_parquet_and_dataframes_give_the_same_episodes(load, tmp_path):
    clean, frame = load(CLEAN), pd.read_csv(tmp_path / "steps.csv")
    assert_same(load(gzip.compress(CLEAN.encode()), "steps.csv.gz"), clean)
    assert_same(load(frame.to_parquet(), "steps.parquet"), clean)
    assert_same(jo.load_dataset(frame.set_index(["episode", "step"])), clean)
    vectors = frame.assign(obs=list(frame[["obs_0", "obs_1"]].to_numpy())).drop(columns=["obs_0", "obs_1"])
    assert_same(jo.load_dataset(vectors), clean)


def test_flags_name_other_columns(load, cli, tmp_path):
    clean = load(CLEAN)
    (tmp_path / "ward.csv").write_text(lines("Patient,Visit,HR 1,HR 2,Dose,Score,Died", *ROWS[::-1]))
    assert "--episode-column" in cli.error("data", "inspect", tmp_path / "ward.csv")
    flags = "--episode-column patient --step-column visit --observation-columns hr* --action-columns dose"
    flags += " --reward-column score --terminal-column died"
    cli("data", "convert", tmp_path / "ward.csv", tmp_path / "ward.hdf5", *flags.split())
    assert_same(jo.load_dataset(tmp_path / "ward.hdf5"), clean)


def test_obs_10_comes_after_obs_9():
    frame = pd.DataFrame({f"obs_{i}": [i] for i in sorted(range(12), key=str)})
    data = jo.load_dataset(frame.assign(episode=0, action=0.0, reward=0, terminal=True))
    assert data.steps.observation.tolist() == [list(range(12))]


def timed(*times):
    """Rows in reverse, whose observations say where they belong."""
    return lines("episode;time;obs;action;reward;terminal", *[f"a;{x};{i};0;0;0" for i, x in enumerate(times)][::-1])


@pytest.mark.parametrize(
    "times",
    [
        ("9", "10", "100"),
        ("0,5", "0,75", "10,0"),
        ("1700000000000000001", "1700000000000000002", "1700000000000000003"),
        ("2024-01-31", "2024-02-01", "2025-01-01"),
        ("2024-03-01T12:00:00+02:00", "2024-03-01T11:00:00Z", "2024-03-01T07:00:00-05:00"),
        ("31.01.2024", "01.02.2024", "2.2.2024"),
        ("1/31/2024 9:00 PM", "2/1/2024 12:30 AM", "2/1/2024 10:00 AM"),
        ("31 Jan 2024", "1 February 2024", "Mar 1, 2024"),
        ("9:59", "10:00", "10:00:30"),
    ],
    ids=lambda times: times[0],
)
def test_times_order_the_rows(load, times):
    assert load(timed(*times)).steps.observation[:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("order", [None, "dmy", "mdy", "ymd"])
def test_a_date_that_starts_with_its_year_has_its_month_next(load, order):
    table = timed("2024/03/05", "2024/04/01", "2024/05/03")
    assert load(table, date_order=order).steps.observation[:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("cell", ["01/13/2024", "31/02/2024", "today", "March 2024"])
def test_a_date_is_never_turned_round_or_completed(load, cell):
    with pytest.raises(jo.InputError, match="is not a date or a time"):
        load(timed("13/01/2024", cell), date_order="dmy")


def test_dates_that_could_be_read_two_ways_name_the_flag(load):
    table = timed("02/01/2024", "01/02/2024")
    with pytest.raises(jo.InputError, match="--date-order"):
        load(table)
    assert load(table, date_order="dmy").steps.observation[:, 0].tolist() == [0, 1]
    assert load(table, date_order="mdy").steps.observation[:, 0].tolist() == [1, 0]


def test_a_number_that_could_be_read_two_ways_names_the_flag(load):
    table = lines("episode;obs;action;reward;terminal", "0;1;0;1,234;1")
    with pytest.raises(jo.InputError, match=r"column reward, row 1 \(line 2\).*--decimal"):
        load(table)
    assert load(table, decimal="comma").steps.reward[0] == pytest.approx(1.234)
    assert load(table, decimal="point").steps.reward[0] == 1234


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.75,0.0", "0.75,", r"steps.csv: column reward, row 2 \(line 3\): an empty cell"),
        ("11.5", "inf", r"column obs_0, row 5 \(line 6\)"),
        ("11.5", "11.5 kg", r"column obs_0, row 5 \(line 6\).*--categorical-columns obs_0"),
        ("2.0,1\n", "2.0,2\n", "column terminal, row 3.*neither true nor false"),
        ("7,1,", "7,0,", "column step, row 2.*occurs twice"),
        ("10,1,", "10,3,", "column step, row 5.*missing steps"),
        ("10,1,", ",1,", "column episode, row 5.*names no episode"),
        ("1.5,0\n", "1.5,1\n", "row 1.*more rows of that episode follow"),
        ("-3.0,0", "-3.0", "line 5 has 6 cells"),
        ("terminal", "done", "--terminal-column"),
        ("obs_1", "Obs 0", "two columns are named obs_0"),
    ],
)
def test_faults_are_named_by_column_and_row(load, old, new, message):
    with pytest.raises(jo.InputError, match=message):
        load(CLEAN.replace(old, new))


def test_integers_are_discrete_actions_unless_the_flag_says_otherwise(load):
    table = lines("episode,obs,action,reward,terminal,propensity", "0,0,0,1,0,50%", "0,1,3,1,1,0.25")
    assert load(table).action_space == Discrete(4)
    np.testing.assert_allclose(np.exp(load(table).behavior_log_prob), [0.5, 0.25])
    assert load(table, action_type="continuous").steps.action.tolist() == [[0], [3]]
    floats = load(table.replace(",3,", ",3.0,"))
    assert floats.action_space is None and "pass --action-type discrete" in floats.notes[1]


def test_an_accent_is_one_letter_however_it_is_encoded(load):
    data = load(lines("episode,obs,action,reward,terminal", "Zo\u00eb,0,0,1,0", "Zoe\u0308,1,0,1,1"))
    assert data.episode_lengths.tolist() == [2]
    log = pd.DataFrame({"town": ["Zo\u00eb", "zoe\u0308 ", "Ulm"], "action": 0, "reward": 0, "propensity": 1})
    context = read_bandit_table(log, BanditColumns(target="uniform", context=("town",))).context
    assert context.categories["town"].tolist() == [0, 0, 1]


@given(EPISODES, st.booleans(), st.integers(0, 100))
def test_any_episodes_are_found_in_any_order_of_rows(episodes, stored_successors, seed):
    data = numbered(episodes, stored_successors)
    steps = data.steps
    columns = {"episode": [f"e{i}" for i in data.episode_of_step], "step": steps.observation[:, 0] % 100}
    columns |= {"obs": steps.observation[:, 0], "action": steps.action[:, 0]}
    columns |= {"reward": steps.reward, "terminal": steps.terminal}
    columns |= {"next_obs": steps.next_observation[:, 0]} if stored_successors else {}
    rows = random.Random(seed).sample(range(len(steps.reward)), len(steps.reward))
    assert_same(jo.load_dataset(pd.DataFrame(columns).iloc[rows]), data)
