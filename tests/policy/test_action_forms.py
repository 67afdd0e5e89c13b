"""Actions of several columns, masks inside observations, and actions or levels that training never saw."""

import gymnasium
import numpy as np
import pandas as pd
import pytest

import jaxrl_offline as jo

TINY = {"hidden": (16,), "actor_lr": 0.02}


def visits(rows=400):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"obs_0": rng.normal(size=rows), "reward": rng.random(rows)})


@pytest.mark.parametrize("low, high", [((0, 1), (2, 3)), (("rest", "home"), ("walk", "ward"))])
def test_two_columns_of_choices_are_one_discrete_action(tmp_path, low, high):
    log = visits()
    log[["action_a", "action_b"]] = [high if x > 0 else low for x in log.obs_0]
    jo.train("bc", log, tmp_path, TINY, steps=100)
    advice = jo.load_policy(tmp_path).predict(pd.DataFrame({"obs_0": [-1.0, 1.0]}))
    assert advice[["action_a", "action_b"]].to_numpy().tolist() == [list(low), list(high)]


def test_a_drug_and_a_dose_are_refused_as_such():
    with pytest.raises(jo.InputError, match="part discrete and part continuous"):
        jo.load_dataset(visits().assign(action_drug="aspirin", action_dose=np.linspace(0, 1, 400)))


def test_ids_that_were_never_logged_are_named(tmp_path, caplog):
    jo.train("bc", visits().assign(action=np.resize([0, 2, 3], 400)), tmp_path, TINY, steps=1, num_actions=5)
    assert "never logged, so nothing says what they do: 1, 4" in caplog.text.replace(" and ", ", ")


def test_a_level_of_held_out_rows_alone_is_unseen(tmp_path):
    log = visits().assign(
        time=np.arange(400), obs_ward=["day", "icu"] * 190 + ["new"] * 20, action=np.linspace(0, 1, 400)
    )
    jo.train("bc", log, tmp_path, TINY, steps=5, holdout=0.2, holdout_by="time")
    advice = jo.load_policy(tmp_path).predict(pd.DataFrame({"obs_0": 0.0, "obs_ward": ["new", "other", "day"]}))
    assert advice.unseen.tolist() == ["obs_ward", "obs_ward", ""] and advice.action[0] == advice.action[1]


class Board(gymnasium.Env):
    """One of three moves is allowed at a time."""

    action_space = gymnasium.spaces.Discrete(3)
    observation_space = gymnasium.spaces.Dict(
        action_mask=gymnasium.spaces.MultiBinary(3), observation=gymnasium.spaces.Box(0, 1, (1,))
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._seen(), {}

    def step(self, action):
        reward = float(action == self._allowed)
        return self._seen(), reward, self.np_random.random() < 0.1, False, {}

    def _seen(self):
        self._allowed = self.np_random.integers(3)
        return {"action_mask": np.int8(np.arange(3) == self._allowed), "observation": np.float32([0.5])}


def test_a_mask_in_a_dict_observation_is_obeyed(tmp_path):
    masks = np.eye(3)[np.arange(300) % 3]
    observations = {"action_mask": masks, "observation": np.full((300, 1), 0.5)}
    data = jo.Dataset.from_arrays(observations, masks.argmax(axis=1), np.ones(300), np.arange(300) % 10 == 9)
    jo.train("bc", data, tmp_path, {"hidden": (2,)}, steps=1)
    policy = jo.load_policy(tmp_path)
    np.testing.assert_array_equal(policy(observations), masks.argmax(axis=1))
    assert jo.collect(Board, 20, policy).steps.reward.all()
