"""The policy tree's search against every tree there is, and its printed rule against its actions."""

import itertools
import operator
import re

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_offline.agents import Spec, tree
from jaxrl_offline.agents.shared.scores import Scores
from jaxrl_offline.data.columns.schema import Column
from jaxrl_offline.nn import Masked

pytestmark = pytest.mark.quick_compilation

ROWS = 24
COLUMNS = Column("x"), Column("y"), Column("town", ("p", "q", "r"))


def small_log(seed, actions, rows=ROWS):
    rng = np.random.default_rng(seed)
    observation = np.float32(np.column_stack([rng.integers(3, size=(rows, 2)), np.eye(3)[rng.integers(3, size=rows)]]))
    value = rng.normal(size=(rows, actions))
    return Scores(observation, value, np.ones(value.shape, bool), np.ones(rows), COLUMNS, "abc"[:actions])


def fitted(scores, **settings):
    agent = tree.make(tree.Config(min_leaf=1, pruning=0, **settings), Spec(5, len(scores.actions), discrete=True))
    state = agent.fit(jax.random.key(0), scores)
    return state, np.asarray(agent.act(None, state, Masked(scores.observation, scores.legal)))


def every_tree(scores, depth):
    """The actions of every tree, (trees, rows)."""
    x = scores.observation
    sides = [x[:, i] > t for i in (0, 1) for t in (0, 1)] + [x[:, i] > 0 for i in (2, 3, 4)]
    trees = np.repeat(np.arange(len(scores.actions))[:, None], len(x), axis=1)
    for _ in range(depth):
        trees = np.unique(
            np.concatenate([np.where(s, trees[:, None], trees).reshape(-1, len(x)) for s in sides]), axis=0
        )
    return trees


def total(scores, actions):
    return scores.value[np.arange(len(scores.value)), actions].sum(axis=-1)


@given(st.integers(0, 10**6), st.sampled_from([1, 2]), st.sampled_from([(), ("b=0.25",), ("b=0.25", "c=0.42")]))
def test_no_tree_within_the_budgets_scores_more(seed, depth, budget):
    scores = small_log(seed, 3)
    _, actions = fitted(scores, depth=depth, budget=budget)
    trees = every_tree(scores, depth)

    def within(actions, slack):
        limits = zip((1, 2), (6 - slack, 10 - slack), budget, strict=False)
        return np.all([np.ones(actions.shape[:-1], bool), *((actions == a).sum(-1) <= n for a, n, _ in limits)], axis=0)

    # The grid may cost a tree that uses a budget to its very last row.
    assert within(actions, 0) and total(scores, actions) >= total(scores, trees[within(trees, 1)]).max() - 1e-4


@given(st.integers(0, 10**6), st.sampled_from([(), ("b=0.3",)]))
def test_a_deeper_tree_scores_no_less_and_keeps_its_budget(seed, budget):
    scores = small_log(seed, 2, rows=60)
    shallow, deep = (fitted(scores, depth=depth, budget=budget)[1] for depth in (2, 4))
    assert deep.mean() <= 0.3 if budget else total(scores, deep) >= total(scores, shallow) - 1e-4


def follow(lines, row):
    """The actions of the lines whose conditions a row meets, read as a person would."""
    tests = {"<=": operator.le, ">": operator.gt}

    def meets(condition):
        name, word, rest = condition.split(" ", 2)
        if word in tests:
            return tests[word](row[name], float(rest))
        return (row[name] in rest.split()) != rest.startswith("other than")

    rules = [re.fullmatch(r"(?:If (.*)|Always): (\w)( .*)?", line).groups() for line in lines if ":" in line]
    return [action for asked, action, _ in rules if asked is None or all(map(meets, asked.split(" and ")))]


@given(st.integers(0, 10**6), st.integers(1, 3), st.sampled_from([1e-4, 1, 1e6]))
def test_the_printed_rule_is_the_policy(seed, depth, unit):
    scores = small_log(seed, 3, rows=200)
    x = [float(f"{own:.4g}") for own in unit * np.random.default_rng(seed).lognormal(size=200)]
    scores.observation[:, 0] = x
    state, actions = fitted(scores, depth=depth, bins=16)
    lines = tree.describe(state, COLUMNS, scores.actions)
    for own, row, action in zip(x, scores.observation, actions, strict=True):
        assert follow(lines, {"x": own, "y": row[1], "town": "pqr"[row[2:].argmax()]}) == ["abc"[action]]


def test_a_split_is_scored_by_the_action_that_masks_leave(rng):
    """b pays most but is legal only where it does not pay, so the tree must split for c."""
    scores = small_log(0, 3, rows=300)
    high = scores.observation[:, 0] > 0
    legal = np.column_stack([high | True, ~high, high | True])
    value = np.column_stack([np.zeros(300), np.where(high, 9, -1), np.where(high, 1, -3)])
    _, actions = fitted(scores._replace(value=value, legal=legal), depth=1)
    assert actions.tolist() == (2 * high).tolist()


def test_rows_count_by_their_weights():
    scores = small_log(0, 2, rows=100)
    scores.observation[:] = scores.observation[0]
    value = np.column_stack([np.zeros(100), np.where(np.arange(100) < 30, 1, -1)])
    weight = np.where(np.arange(100) < 30, 2.4, 0.4)
    assert [fitted(scores._replace(value=value, weight=w))[1].mean() for w in (scores.weight, weight)] == [0, 1]


def test_paths_lead_to_every_leaf_once():
    turns = tree._turns(3)
    for answers in itertools.product((-1, 1), repeat=7):
        assert np.sum(turns @ answers == 3) == 1
