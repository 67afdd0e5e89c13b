"""Tables that could be misread without a word, and random tables in every dialect."""

import csv
import gzip
import io
import json

import numpy as np
import pandas as pd
import pytest
from comparing import assert_same, pairs
from hypothesis import given
from hypothesis import strategies as st
from small_logs import EPISODES, numbered
from step_tables import CLEAN, HEADER, ROWS, lines

import jaxrl_offline as jo
from jaxrl_offline.io.tables.bandit import BanditColumns, read_bandit_table
from jaxrl_offline.io.tables.files import text as text_format


def noted(*notes):
    return lines(f"{HEADER},note", *(f"{row},{note}" for row, note in zip(ROWS, notes, strict=True)))


@pytest.mark.parametrize("later", ["", '"late', 'a 5"'])
def test_a_stray_quote_never_swallows_rows(load, later):
    with pytest.raises(jo.InputError, match="line 3 opens a quote"):
        load(noted("", '"urgent', "", later, ""))


def test_a_note_of_several_lines_is_one_cell_and_later_lines_keep_their_numbers(load):
    table = noted('"one,\ntwo"', 'a 5" disk', "", "", "")
    assert_same(load(table), load(CLEAN))
    with pytest.raises(jo.InputError, match=r"row 5 \(line 7\)"):
        load(table.replace("4.0", "x"))


def test_rows_and_lines_are_counted_across_the_parts_of_a_file(load, monkeypatch):
    monkeypatch.setattr(text_format, "_BYTES_AT_ONCE", 128)
    table = lines("Title", "obs,action,reward", *(f"{i},0,1" + "\n," * (i % 7 == 0) for i in range(100)))
    assert load(table).steps.observation[:, 0].tolist() == list(range(100))
    with pytest.raises(jo.InputError, match=r"row 91 \(line 106\)"):
        load(table.replace("\n90,0,1", "\n90,0,x"))


@pytest.mark.parametrize("unused", ["a", "0.5", "0,5"])
def test_thousands_in_a_semicolon_file_are_never_guessed(load, unused):
    table = lines("obs;action;reward;other", *(f"1;0;{x};{unused}" for x in ("950", "1.200", "12.500")))
    with pytest.raises(jo.InputError, match=r"reward, row 2.*--decimal"):
        load(table)
    assert load(table, decimal="comma").steps.reward.tolist() == [950, 1200, 12500]
    assert load(table.replace("\n1;", "\n0.5;")).steps.reward.tolist() == pytest.approx([950, 1.2, 12.5])


def test_an_action_of_a_thousand_is_not_the_action_one(load):
    table = lines("obs;action;reward", "0,5;1;0", "0,5;1.000;0", "0,5;-1;0")
    assert load(table, decimal="comma", action_type="labels").schema.labels == ("-1", "1", "1000")


@pytest.mark.parametrize(
    "times", [("22:00", "23:00", "00:00", "01:00"), ("22", "23", "0", "1"), ("11:00", "12:00", "1:00", "2:00")]
)
def test_times_that_pass_midnight_are_not_reordered(load, times):
    table = lines("episode,time,obs,action,reward,terminal", *(f"a,{x},{i},0,0,0" for i, x in enumerate(times)))
    with pytest.raises(jo.InputError, match=r"column time.*--time-column none"):
        load(table)
    assert load(table, time_column="none").steps.observation[:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("labels", [("F", "N", "T"), ("Ab3x", "aB3x"), ("A+", "A-"), ("-5", "5"), ("none", "some")])
def test_distinct_labels_stay_distinct(load, labels):
    data = load(lines("obs,action,reward", *(f"{x},{x},0" for x in labels)), categorical_columns="obs")
    assert data.schema.labels == labels and data.steps.action.tolist() == list(range(len(labels)))
    assert len(np.unique(data.steps.observation, axis=0)) == len(labels)
    log = pd.DataFrame({"action": labels, "reward": 0, "propensity": 0.5})
    assert len(read_bandit_table(log, BanditColumns(target="uniform")).action_names) == len(labels)


def test_a_word_in_another_case_is_the_same_action_and_a_slip_among_numbers_is_refused(load):
    data = load(lines("obs,action,reward", "0,Call,0", "0,call ,0", "0,Call,0", "0,wait,0"))
    assert data.schema.labels == ("Call", "wait") and "Call = call" in " ".join(data.notes)
    with pytest.raises(jo.InputError, match=r"action, row 3.*'1O'"):
        load(lines("obs,action,reward", "0,5,0", "0,10,0", "0,1O,0"))


@pytest.mark.parametrize("form", ["${}.25", "{} kg", "2024-01-{}"])
def test_amounts_with_units_do_not_become_categories_unasked(load, form):
    table = lines("obs,action,reward", *(f"{form.format(i)},0,0" for i in range(10, 30)))
    with pytest.raises(jo.InputError, match=r"obs, row 1.*--categorical-columns obs"):
        load(table)
    assert len(load(table, categorical_columns="obs").schema.features) == 20


def test_a_level_is_the_same_with_a_full_stop_or_in_wide_letters(load):
    table = lines("obs,action,reward", "north,0,0", "North.,0,0", "\uff4e\uff4f\uff52\uff54\uff48,0,0", "north\0,0,0")
    assert load(table).schema.features == ["obs=north"]


def test_a_targets_label_that_the_log_lacks_is_named(caplog):
    read_bandit_table(pd.DataFrame({"action": ["aB3x"], "reward": 0, "propensity": 1, "target_action": "Ab3x"}))
    assert "chooses Ab3x, which action never holds" in caplog.text


def test_targets_for_minus_five_and_five():
    log = pd.DataFrame({"action": [-5, 5], "reward": 0, "propensity": 0.5, "target_-5": 0.25, "target_5": 0.75})
    table = read_bandit_table(log)
    assert table.target_probs[[0, 1], table.action].tolist() == [0.25, 0.75]


def test_numpys_header_and_an_upper_case_name(load, tmp_path):
    clean = load(CLEAN)
    values = np.loadtxt(tmp_path / "steps.csv", delimiter=",", skiprows=1)[:, [2, 3, 4, 5, 6, 0, 1]]
    np.savetxt(tmp_path / "a.csv", values, delimiter=",", header="obs_0,obs_1,action,reward,terminal,episode,step")
    assert_same(jo.load_dataset(tmp_path / "a.csv"), clean)
    assert_same(load(gzip.compress(CLEAN.encode()), "LOG.CSV.GZ"), clean)


def test_a_closing_row_holds_the_final_observation(load):
    table = load(lines("episode,obs_0,action,reward", "0,0,1,-1", "0,1,0,-1", "0,2,,"))
    assert pairs(table) == [(0, 1), (1, 2)] and table.steps.action.tolist() == [1, 0]
    arrays = jo.Dataset.from_arrays(
        [0, 1, 2], [1, 0, np.nan], [-1, -1, np.nan], [0, 0, 0], action_space=table.action_space
    )
    assert_same(table, arrays)
    for flags in ("1", ""), ("0", "1"):
        ended = load(lines("episode,obs,action,reward,terminal", "a,0,x,1,{}", "a,1,,,{}", "b,5,y,2,1").format(*flags))
        assert pairs(ended)[0] == (0, 1) and ended.steps.terminal.all() and ended.episode_returns.tolist() == [1, 2]


def test_a_table_with_a_trace_of_episodes_is_not_taken_for_a_bandit_log(load):
    rows = "1,0.5,a,1", "1,0.25,b,0"
    assert load(lines("region,obs,action,reward", *rows)).steps.terminal.all()
    with pytest.raises(jo.InputError, match=r"patient_id.*--episode-column"):
        load(lines("patient_id,obs,action,reward", *rows))
    with pytest.raises(jo.InputError, match="--terminal-column last"):
        load(lines("episode,obs,action,reward", *rows))
    assert load(lines("episode,obs,action,reward", *rows), terminal_column="last").steps.terminal.tolist() == [0, 1]


def test_the_reward_or_the_action_among_the_observations_is_refused_or_else_named(caplog):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {"age": rng.normal(size=50), "action": rng.choice(["a", "b"], 50), "reward": rng.normal(size=50)}
    )
    assert jo.load_dataset(log, observation_columns="*").schema.features == ["age"] and not caplog.text
    log = log.assign(cents=100 * log.reward, propensity=0.5)
    for name, cause in ("action", "was not known before"), ("reward", "was not known before"), ("cents", "own reward"):
        with pytest.raises(jo.InputError, match=cause):
            jo.load_dataset(log, observation_columns=("age", name))
    for table, cause in (log, "own reward"), (log.assign(cents=[f"{x} kg" for x in range(50)]), "like an amount"):
        with pytest.raises(jo.InputError, match=cause):
            read_bandit_table(table, BanditColumns(target="uniform", context=("cents",)))
    jo.load_dataset(log.assign(episode=np.arange(50) // 5, terminal=0), observation_columns=("age", "cents"))
    assert "cents gives away the row's own reward" in caplog.text and "age" not in caplog.text


def test_a_workbook_with_a_title_and_several_sheets(load, tmp_path):
    clean = load(CLEAN)
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["Exported in March"]}).to_excel(book, sheet_name="Notes")
        pd.read_csv(tmp_path / "steps.csv").to_excel(book, sheet_name="Steps", startrow=3, startcol=1, index=False)
        book.sheets["Steps"]["A1"] = "Trial 4"
    with pytest.raises(jo.InputError, match="--sheet: Notes, Steps"):
        jo.load_dataset(tmp_path / "a.xlsx")
    assert_same(jo.load_dataset(tmp_path / "a.xlsx", sheet="steps", decimal="comma"), clean)


def test_parquet_parts_come_in_natural_order_with_their_folders_columns(tmp_path):
    for part in range(12):
        (folder := tmp_path / "episode=a").mkdir(exist_ok=True)
        pd.DataFrame({"obs": [part], "action": 0, "reward": 0}).to_parquet(folder / f"part-{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    data = jo.load_dataset(tmp_path, terminal_column="last")
    assert data.steps.observation[:, 0].tolist() == list(range(12)) and len(data.episode_ends) == 1
    pd.DataFrame({"action": [0], "reward": 0}).to_parquet(folder / "part-12.parquet")
    with pytest.raises(jo.InputError, match=r"part-12.*column obs"):
        jo.load_dataset(tmp_path, terminal_column="last")


WORDS = "north", "Zoë", "a, b", 'say "x"', "x;y", "=1+1", "two\nlines"
CELLS = st.tuples(st.none() | st.integers(-(10**7), 10**7), st.sampled_from(WORDS), st.sampled_from(WORDS))


@given(
    st.lists(CELLS, min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "\ufeff", "Export, of March\n\n"]),
)
def test_any_table_reads_back_in_any_dialect(tmp_path_factory, rows, separator, comma, grouped, ending, quoting, title):
    def spelled(cents):
        text = "" if cents is None else f"{cents / 100:{',' * grouped}.2f}"
        return text.translate(str.maketrans(",.", ".,")) if comma else text

    rows = [(150, "north", "north"), *rows]
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows([("Obs Cost", "OBS_town", "Action", "reward"), *((spelled(x), *words, 1) for x, *words in rows)])
    path = tmp_path_factory.mktemp("dialect") / "a.csv"
    path.write_bytes((title + file.getvalue()).encode())

    data = jo.load_dataset(path)
    cents, towns, actions = zip(*rows, strict=True)
    found = dict(zip(data.schema.features, data.steps.observation.T, strict=True))
    np.testing.assert_array_equal(found.pop("obs_cost"), np.float32([(x or 0) / 100 for x in cents]))
    assert list(found.pop("obs_cost is missing", [0] * len(rows))) == [x is None for x in cents]
    assert sorted(map(list, found.values())) == sorted([x == town for x in towns] for town in set(towns))
    assert tuple(data.schema.labelled(data.steps.action)) == actions


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".xlsx", ".jsonl", ".parquet", ""])
@given(episodes=EPISODES, stored_successors=st.booleans())
def test_one_log_gives_the_same_episodes_in_every_table_format(tmp_path_factory, episodes, stored_successors, suffix):
    data = numbered(episodes, stored_successors)
    steps = data.steps
    frame = pd.DataFrame(
        {"episode": data.episode_of_step, "obs": steps.observation[:, 0], "action_0": steps.action[:, 0]}
    )
    frame = frame.astype({"action_0": float}).assign(reward=steps.reward, terminal=steps.terminal)
    frame = frame.assign(next_obs=steps.next_observation[:, 0]) if stored_successors else frame
    path = tmp_path_factory.mktemp("formats") / f"log{suffix}"
    if suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    elif suffix:
        {".xlsx": frame.to_excel, ".parquet": frame.to_parquet}.get(suffix, frame.to_csv)(path)
    else:
        frame.to_parquet(path, partition_cols=["episode"])
    assert_same(jo.load_dataset(path), data)
