"""What spreadsheets do to a log: rows of totals, pasted copies, rounded ids, lost zeros and short dates."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrl_offline as jo


def steps(seed=0, episodes=8, length=5):
    rng = np.random.default_rng(seed)
    rows = episodes * length
    table = {"episode": np.arange(rows) // length, "obs_0": rng.normal(size=rows).round(3)}
    table |= {"action": rng.integers(1, 10, rows), "reward": rng.random(rows).round(3)}
    return pd.DataFrame(table | {"terminal": (np.arange(rows) % length == length - 1).astype(int)})


@pytest.fixture
def saved(tmp_path):
    def save(table):
        table.to_csv(tmp_path / "log.csv", index=False)
        return tmp_path / "log.csv"

    return save


@pytest.mark.parametrize("word", ["Total", "GRAND TOTAL", "Summe:", "", 99])
def test_a_row_of_totals_is_refused_by_its_number(saved, word):
    table = steps()
    total = table.sum().to_frame().T.assign(episode=word, action=table.action.sum(), terminal=1)
    with pytest.raises(jo.InputError, match=r"row 41.*sums up"):
        jo.load_dataset(saved(pd.concat([table, total])))


def test_a_bandit_logs_row_of_totals_is_refused(cli, saved):
    table = steps()[["action", "reward"]].assign(propensity=1 / 9, note="")
    total = pd.DataFrame([{"action": 1, "reward": table.reward.sum(), "propensity": 1, "note": "Total"}])
    assert "row 41" in cli.error("ope", "bandit", saved(pd.concat([table, total])), "--target", "uniform")


@pytest.mark.parametrize("again", [slice(None), slice(10, 20)])
def test_rows_pasted_twice_are_refused(again):
    table = steps().assign(terminal=0)
    with pytest.raises(jo.InputError, match=r"row 40 repeat.*pasted twice"):
        jo.load_dataset(pd.concat([table, table[again]], ignore_index=True))


@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(1, 6))
def test_a_small_worlds_log_repeats_by_chance_and_is_read(seed, episodes, length):
    table = steps(seed, episodes, length)
    table = table.assign(obs_0=table.obs_0 > 0, action=table.action % 2, reward=table.reward.round())
    assert len(jo.load_dataset(table)) == len(table)


def test_ids_that_a_spreadsheet_rounded_are_refused(saved):
    table = steps()
    with pytest.raises(jo.InputError, match=r"row 1 .*rounded"):
        jo.load_dataset(saved(table.assign(episode=[f"1.2345{x // 2}E+17" for x in table.episode])))


def test_codes_keep_their_zeros_and_stay_apart(saved):
    codes = np.resize(["007", "042", "7"], 40)
    data = jo.load_dataset(saved(steps().assign(action=codes)))
    assert np.take(data.schema.labels, data.steps.action).tolist() == codes.tolist()


def test_a_year_first_date_never_reorders_rows_by_a_guess(saved):
    table = steps(episodes=1, length=4).assign(time=["24-01-30", "24-01-31", "24-02-01", "24-02-02"])
    with pytest.raises(jo.InputError, match="--date-order"):
        jo.load_dataset(saved(table))
    data = jo.load_dataset(saved(table[::-1]), date_order="ymd")
    np.testing.assert_allclose(data.steps.reward, table.reward, rtol=1e-6)


def test_a_common_word_among_many_numbers_is_no_category(saved):
    table = steps(episodes=40)
    with pytest.raises(jo.InputError, match=r"obs_0, row 1 .*not a number"):
        jo.load_dataset(saved(table.assign(obs_0=np.where(table.index % 5 < 3, "ND", table.obs_0))))


def test_successors_show_where_a_table_without_episodes_was_cut():
    position = np.concatenate([100 * run + np.arange(10.0) for run in range(6)])
    table = pd.DataFrame({"obs_0": position, "action": 0.5, "reward": 1.0, "next_obs_0": position + 1, "terminal": 0})
    assert jo.load_dataset(table, episode_column="none").episode_lengths.tolist() == [10] * 6


def test_the_latest_episodes_of_a_table_need_its_times():
    with pytest.raises(jo.InputError, match="--time-column"):
        jo.data.split(jo.load_dataset(steps()), 0.25, by="time")


def test_a_name_a_bonus_or_a_replicate_is_no_stray_row():
    table = steps()
    assert len(jo.load_dataset(table.assign(episode=table.episode.astype(str).replace("7", "Total")))) == 40
    assert len(jo.load_dataset(table.assign(action=["low", "high"] * 19 + ["low", "mean"]))) == 40
    assert len(jo.load_dataset(steps(episodes=1, length=11).assign(reward=[1] * 10 + [10]))) == 11
    design = table[["obs_0", "action", "reward"]]
    assert len(jo.load_dataset(pd.concat([design.assign(rep=1), design.assign(rep=2)]))) == 80


def test_a_log_pasted_three_times_is_refused():
    with pytest.raises(jo.InputError, match="pasted twice"):
        jo.load_dataset(pd.concat([steps().assign(terminal=0)] * 3, ignore_index=True))


@pytest.mark.parametrize("dates", [["301223", "311223", "010124", "020124"], ["30122023", "31122023", "01012024"]])
def test_a_date_without_separators_is_not_sorted_as_a_number(saved, dates):
    log = saved(steps(episodes=1, length=len(dates)).assign(date=dates, obs_0=range(len(dates)), terminal=0))
    with pytest.raises(jo.InputError, match="--date-order"):
        jo.load_dataset(log)
    assert jo.load_dataset(log, date_order="dmy").steps.observation[:, 0].tolist() == list(range(len(dates)))


@pytest.mark.parametrize("code", [-999, 9999])
def test_a_code_for_a_missing_reward_is_refused_and_a_prize_is_not(cli, saved, code):
    table = steps().assign(propensity=1 / 9)
    table.loc[[6, 20], "reward"] = code
    for words in ["data", "inspect", saved(table)], ["ope", "bandit", saved(table), "--target", "uniform"]:
        assert "column reward, row 7" in cli.error(*words)
    assert jo.load_dataset(table.replace(code, 1000)).steps.reward.max() == 1000
