"""Figures are labelled readably."""

import numpy as np

import jaxrl_offline as jo
from jaxrl_offline.reports.comparison import Comparison
from jaxrl_offline.reports.figures import figure
from jaxrl_offline.reports.plots import plots_of


def test_a_log_axis_is_labelled_in_plain_numbers(tmp_path):
    with figure(tmp_path / "a.png") as axes:
        axes.set(xscale="log", xlim=(0.1, 10))
    assert {"0.1", "1", "10"} <= {label.get_text() for label in axes.get_xticklabels()}


def test_q_is_drawn_beside_the_range_that_the_rewards_allow(fields, tmp_path):
    fields |= {"rewards": np.where(np.arange(200) % 2, 1.0, -3.0), "terminals": np.zeros(200)}
    jo.train("awac", fields, tmp_path / "run", hidden=(2,), steps=1, discount=0.5, reward_scale=2.0)
    [plot] = plots_of(Comparison.read([tmp_path / "run"]))
    with figure(tmp_path / "q.png") as axes:
        plot.draw(axes)
    assert plot.name == "curves-critic-q" and [line.get_ydata() for line in axes.lines[1:3]] == [[-12, -12], [4, 4]]
