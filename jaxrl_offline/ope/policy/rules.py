"""Candidates that the user wrote as functions, and the stored runs that they call."""

import contextlib
import inspect
import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline.agents import own_code
from jaxrl_offline.data import Dataset, operations, select_episodes
from jaxrl_offline.errors import InputError
from jaxrl_offline.ope.policy import targets
from jaxrl_offline.policy.trained import CONSULTED, Policy

_EPISODES_TRIED = 200


def runs_behind(rule: Any, data: Dataset) -> list[Policy]:
    """Returns the stored policies that a rule is or calls, and those of its file and its closure, which it may call."""
    near = [rule, getattr(rule, "__self__", None), *_consulted_by(rule, data)]
    if inspect.isfunction(rule):
        near += [*inspect.getclosurevars(rule).nonlocals.values(), *(rule.__defaults__ or ())]
        near += rule.__globals__.values()
    near += [x for own in near if isinstance(own, list | tuple) for x in own]
    near += [x for own in near if isinstance(own, dict) for x in own.values()]
    return list({id(x): x for x in near if isinstance(x, Policy) and x.record}.values())


def _consulted_by(rule: Any, data: Dataset) -> list[Policy]:
    if not callable(rule) or isinstance(rule, Policy):
        return []
    episodes = np.linspace(0, len(data.episode_ends) - 1, _EPISODES_TRIED, dtype=int)
    some = operations.first_steps(select_episodes(data, episodes), 2)
    consulted: list[Policy] = []
    token = CONSULTED.set(consulted)
    with contextlib.suppress(Exception):  # the estimate asks again, and names the fault
        targets.query({"rule": rule}, some, 0, 0)
    CONSULTED.reset(token)
    # A rule may load its run again at each row.
    return list({json.dumps(x.record.to_json()): x for x in consulted if x.record}.values())


def rules_in(path: Path) -> dict[str, Any]:
    """Returns the function `policy` of a user's file, or each function in its dict `policies`."""
    module = own_code.import_file(path)
    rules = {f"{path}:{name}": rule for name, rule in getattr(module, "policies", {}).items()}
    if not rules and hasattr(module, "policy"):
        rules = {str(path): module.policy}
    if not rules or not all(map(callable, rules.values())):
        raise InputError(f"{path}: a rule's file defines policy(observations), or a dict of such functions, policies")
    return rules
