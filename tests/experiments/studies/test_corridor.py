"""A support constraint crosses the corridor where a tight KL does not."""


def test_support_reaches_the_goal_where_a_tight_kl_does_not(reproduce):
    [[loose, tight]] = reproduce("corridor", "--alphas", 0.05, 10)
    assert loose["kl"] > 0.99 and tight["kl"] < 0.001 and loose["support"] == tight["support"] == 1
    [[too_strict]] = reproduce("corridor", "--alphas", 10, "--support-threshold", 0.15)
    assert too_strict["support"] == 0
