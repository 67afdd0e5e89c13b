"""An evaluation can be recorded as a video."""

import os
import subprocess
import sys

import pytest

import jaxrl_offline as jo


@pytest.mark.slow
def test_a_video_needs_no_display(data_file, tmp_path):
    import imageio_ffmpeg

    jo.train("bc", data_file, tmp_path / "run", {"hidden": (2,)}, steps=1)
    command = "evaluate", tmp_path / "run", "--env", "Pendulum-v1", "--episodes", "1", "--video", tmp_path / "a.mp4"
    headless = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    subprocess.run([sys.executable, "-m", "jaxrl_offline", *command], env=headless, check=True, capture_output=True)
    _, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "a.mp4"))
    assert len(frames) >= 200 and frames[0] != frames[5]
