"""Atari and MinAtar give frames that can be logged."""

import numpy as np
import pytest

import jaxrl_offline as jo


def test_atari_has_dopamines_frames_and_sticky_actions():
    pytest.importorskip("ale_py")
    with jo.envs.make_env("atari:Space-Invaders") as env:
        frame, _ = env.reset(seed=0)
        assert (frame.shape, frame.dtype, env.action_space.n) == ((84, 84, 1), np.uint8, 6)
        assert env.step(0)[-1]["episode_frame_number"] == 4
        assert env.unwrapped.ale.getFloat("repeat_action_probability") == 0.25
    with pytest.raises(jo.InputError, match="breakout"):
        jo.envs.make_env("atari:brakeout")


def test_a_minatar_log_is_the_games_own_course(cli, tmp_path):
    pytest.importorskip("minatar")
    cli("data", "collect", "--env", "minatar:breakout", "--episodes", 3, "--out", tmp_path / "log.hdf5")
    data = jo.load_dataset(tmp_path / "log.hdf5")
    assert (data.env, data.images, data.action_space.count) == ("minatar:breakout", (("", (10, 10, 4)),), 3)
    # The third channel is the ball's trail, which is where the ball was.
    np.testing.assert_array_equal(data.steps.next_observation[..., 2], data.steps.observation[..., 1])
    assert "10 x 10 x 4" in cli("data", "inspect", tmp_path / "log.hdf5").out
