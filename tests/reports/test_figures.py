"""Figures are labelled readably."""

from jaxrl_offline.reports.figures import figure


def test_a_log_axis_is_labelled_in_plain_numbers(tmp_path):
    with figure(tmp_path / "a.png") as axes:
        axes.set(xscale="log", xlim=(0.1, 10))
    assert {"0.1", "1", "10"} <= {label.get_text() for label in axes.get_xticklabels()}
