"""A policy tree (Athey and Wager 2021; Zhou, Athey and Wager 2023): the splits with the best doubly robust score."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl_offline.agents.interface import Agent, Spec
from jaxrl_offline.agents.shared import scores, tree_search
from jaxrl_offline.agents.shared.scores import Scores
from jaxrl_offline.agents.shared.tree_search import Leaf, Node, Search, Splits
from jaxrl_offline.data.columns.schema import Column
from jaxrl_offline.errors import InputError
from jaxrl_offline.nn.masks import features_of
from jaxrl_offline.settings import static

__all__ = ["Config", "make"]

_log = logging.getLogger(__name__)

_MOST_COLUMNS = 1000  # the search takes every pair
_LEVELS_IN_ANY_SET = 7
_FEWEST_IN_LEAF = 10


@struct.dataclass
class Config(scores.Settings):
    """A policy tree for one-step logs: a rule of a few lines."""

    depth: int = static(2, at_least=1, at_most=6)
    """The most questions that the rule asks about a row. Up to 2, the search is exact."""
    bins: int = static(64, at_least=2, at_most=256)
    """A number is split only between this many quantiles, and a category by this many of its commonest levels."""
    min_leaf: int | None = static(None, at_least=1)
    """The fewest rows in a leaf. Unset: the root of the number of rows, and at least 10."""
    pruning: float = static(1.0, at_least=0)
    """A split must add this many standard errors of its smaller side's score. With 0, any gain will do."""

    needs_standard_units = False  # so that the thresholds are in the user's own


class State(NamedTuple):
    """A full binary tree, level by level. A node that does not split has no coefficient, and sends all rows left."""

    coefficients: Any
    """(nodes, features): 1 for the node's number, or for each of its levels."""
    threshold: Any
    preference: Any
    """(leaves, actions): highest for the leaf's action, and then for those to take where that is not legal."""
    share: Any
    """The share of the training rows in each leaf."""


class _Column(NamedTuple):
    splits: Splits
    features: np.ndarray
    coefficients: np.ndarray
    """(splits, features)"""
    thresholds: np.ndarray


def make(config: Config, spec: Spec) -> Agent:
    leaves = 2**config.depth
    turns = _turns(config.depth)

    def init(key: Array) -> State:
        shapes = (leaves - 1, spec.observation_size), leaves - 1, (leaves, spec.action_size), leaves
        return State(*map(jnp.zeros, shapes))

    def act(key: Array, state: State, observation: Any) -> Array:
        # Sums and not matrix products, which an accelerator would round across a threshold.
        value = jnp.sum(features_of(observation)[..., None, :] * state.coefficients, axis=-1)
        turn = jnp.where(value > state.threshold, 1.0, -1.0)
        is_in_leaf = jnp.sum(turn[..., None, :] * turns, axis=-1) > config.depth - 0.5
        return scores.best_legal(jnp.sum(jnp.where(is_in_leaf[..., None], state.preference, 0), axis=-2), observation)

    def fit(key: Array, given: Scores) -> State:
        rows = len(given.value)
        value = given.value - config.costs(given.actions)
        budget = config.budgets(given.actions) * given.legal.any(axis=0)
        # Where a leaf's action is not legal, the row gets the legal one that is best overall, and free if it can.
        fallback = np.lexsort([np.average(value, axis=0, weights=given.weight), budget, budget == 1]).argsort()
        instead = np.where(given.legal, fallback, -1).argmax(axis=1)
        value = np.where(given.legal, value, value[np.arange(rows), instead, None])
        value = given.weight[:, None] * (value - value.mean(axis=1, keepdims=True))

        columns = list(_binned(given, config.bins))
        limited = np.flatnonzero((budget > 0) & (budget < 1))
        noise = np.sqrt(2 * value.var(axis=0).sum() / max(value.shape[1] - 1, 1))  # in two actions' difference
        search = Search(
            columns=[column.splits for column in columns],
            totals=np.column_stack([given.weight, value]),
            free=np.flatnonzero(budget == 1),
            limited=limited,
            min_leaf=config.min_leaf or max(np.sqrt(rows), _FEWEST_IN_LEAF),
            penalty=(config.pruning + 1e-6) * noise + 1e-12,  # never 0, so that a tie goes to the smaller tree
        )
        found = search.grow(config.depth, rows * budget[limited])
        found = search.or_one_action(found) if config.pruning else found
        for action in set(limited.tolist()) - {leaf.action for leaf in tree_search.leaves(found)}:
            if value[:, action].sum() > value[:, search.free].sum(axis=0).max():
                _log.warning(f"{given.actions[action]} gains on average, but no split fits it into its --budget.")
        state = State(*(np.zeros(x.shape, np.float32) for x in init(key)))
        state.preference[:] = fallback
        _store(found, 0, columns, state)
        return state._replace(share=state.share / rows)

    return Agent(init, scores.keep, act, fit=fit, describe=describe)


def _turns(depth: int) -> np.ndarray:
    """Returns (leaves, nodes): -1 where the path to a leaf turns left, 1 where it turns right, and 0 off the path."""
    turns = np.zeros((2**depth, 2**depth - 1), np.float32)
    for leaf, path in enumerate(itertools.product((0, 1), repeat=depth)):
        node = 0
        for right in path:
            turns[leaf, node] = 2 * right - 1
            node = 2 * node + 1 + right
    return turns


def _binned(given: Scores, bins: int) -> Iterator[_Column]:
    if len(given.columns) > _MOST_COLUMNS:
        raise InputError(f"A tree takes at most {_MOST_COLUMNS:,} columns, not {len(given.columns):,}. Train drlearner")
    first = 0
    for column in given.columns:
        features = first + np.arange(len(column.parts))
        first += len(features)
        if column.levels:
            yield _of_category(given.observation[:, features[0] : first] > 0.5, features, bins)
        else:
            yield from (_of_number(given.observation[:, feature], feature, bins) for feature in features.tolist())


def _of_number(values: np.ndarray, feature: int, bins: int) -> _Column:
    ordered = np.sort(values)
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    edges = distinct[:-1]
    if len(distinct) > bins:
        edges = np.unique(ordered[np.arange(1, bins) * len(ordered) // bins])
        # A person should be able to copy the rule, so each edge keeps only the digits that tell it from the next.
        gaps = np.diff(edges.astype(float), prepend=-np.inf, append=np.inf)
        digits = -np.floor(np.log10(np.minimum(gaps[1:], gaps[:-1]).clip(max=distinct[-1] - distinct[0]) / 2))
        edges = np.unique(np.array([round(float(x), int(n)) for x, n in zip(edges, digits, strict=True)], np.float32))
    goes_right = np.roll(np.triu(np.ones((len(edges) + 1,) * 2), k=1), 1, axis=0)
    splits = Splits(np.searchsorted(edges, values).astype(np.uint8), goes_right)
    return _Column(splits, np.array([feature]), np.ones((len(edges) + 1, 1)), np.append(0, edges))


def _of_category(one_hot: np.ndarray, features: np.ndarray, bins: int) -> _Column:
    """Splits off any set of a few levels, or one level of many. The commonest stays left with those never seen."""
    counts = one_hot.sum(axis=0)
    levels = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), bins - 1)]
    bin = np.where(one_hot[:, levels].any(axis=1), one_hot[:, levels].argmax(axis=1), len(levels)).astype(np.uint8)
    if len(levels) <= _LEVELS_IN_ANY_SET:
        sets = np.array([(0, *others) for others in itertools.product((0.0, 1.0), repeat=len(levels) - 1)])
    else:
        sets = np.eye(len(levels) + 1, len(levels), k=-1)
    return _Column(Splits(bin, np.pad(sets, [(0, 0), (0, 1)])), features[levels], sets, np.full(len(sets), 0.5))


def _store(tree: Node | Leaf, node: int, columns: Sequence[_Column], state: State) -> None:
    nodes = len(state.threshold)
    if isinstance(tree, Node):
        column = columns[tree.column]
        state.coefficients[node, column.features] = column.coefficients[tree.split]
        state.threshold[node] = column.thresholds[tree.split]
        _store(tree.left, 2 * node + 1, columns, state)
        _store(tree.right, 2 * node + 2, columns, state)
    elif node < nodes:
        _store(tree, 2 * node + 1, columns, state)
    else:
        state.preference[node - nodes, tree.action] = state.preference.shape[1]
        state.share[node - nodes] = tree.weight


def describe(state: State, columns: Sequence[Column], actions: Sequence[str]) -> list[str]:
    """Returns a line for each leaf. A row meets the conditions of exactly one."""
    state = State(*map(np.asarray, state))
    parts = [(column, part) for column in columns for part in range(len(column.parts))]
    asked = [[parts[feature] for feature in np.flatnonzero(own)] for own in state.coefficients]
    turns = _turns(len(asked).bit_length())
    lines = []
    for leaf in np.flatnonzero(state.share):
        path = [
            (own, state.threshold[node], turns[leaf, node] > 0)
            for node, own in enumerate(asked)
            if own and turns[leaf, node]
        ]
        action = actions[state.preference[leaf].argmax()]
        rule = f"If {' and '.join(_conditions(path))}: {action} ({state.share[leaf]:.1%} of the training rows)"
        lines.append(rule if path else f"Always: {action}")

    used = [part for own in asked for part in own]
    for column in dict.fromkeys(column for column, _ in used):
        if column.has_gaps and (column, 0) in used:
            lines.append(f"A missing {column.name} counts as {column.fill:.7g}.")
        if left := [level for i, level in enumerate(column.levels or ()) if (column, i) not in used]:
            lines.append(f"A new {column.name} is treated like {left[0] or 'empty'}.")
    return lines


def _conditions(path: list[tuple[list[tuple[Column, int]], float, bool]]) -> list[str]:
    """Words the questions on the way to a leaf, given what each asks about, its threshold and whether it goes right."""
    conditions: dict[Any, str] = {}
    remaining: dict[Column, list[int]] = {}
    for asked, threshold, goes_right in path:
        column, part = asked[0]
        if column.levels:
            earlier = remaining.get(column, range(len(column.levels)))
            remaining[column] = kept = [level for level in earlier if ((column, level) in asked) == goes_right]
            names = [level or "empty" for level in column.levels]
            others = [name for level, name in enumerate(names) if level not in kept]
            is_short = len(kept) <= len(others)
            listed = " or ".join(names[level] for level in kept) if is_short else f"other than {' or '.join(others)}"
            conditions[column] = f"{column.name} is {listed}"
        elif part:
            conditions[column, part] = f"{column.name} is {'missing' if goes_right else 'known'}"
        else:  # a later threshold on the same side of the same number is the tighter one
            conditions[column, part, goes_right] = f"{column.name} {'>' if goes_right else '<='} {_number(threshold)}"
    return list(conditions.values())


def _number(value: Any) -> str:
    return np.format_float_positional(np.float32(value) + 0, trim="-")
