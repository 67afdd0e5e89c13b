"""The doubly robust mean survives Kang and Schafer's distortions."""


def test_dr_is_near_the_truth_where_the_known_outcomes_are_not(reproduce):
    errors, [intervals] = reproduce("kang-schafer", "--draws", 15)
    rmse = {row["estimator"]: row["RMSE"] for row in errors}
    assert rmse["dr"] < 3 and rmse["naive"] > 9 and intervals["held"] >= 0.7  # 95% less 4 standard errors
