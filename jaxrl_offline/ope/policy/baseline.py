"""What --baseline names: a candidate, a further run, rule or column, or one action that is always taken."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.columns.names import listed, normal_name, number_label, place_of
from jaxrl_offline.data.columns.schema import action_names
from jaxrl_offline.errors import InputError


def among(given: str, names: Iterable[str]) -> str | None:
    """Returns the candidate that is meant by its name, a rule's own name, or the path of its file or folder."""
    names = list(names)
    path = Path(given).expanduser().resolve()

    def is_at_path(name: str) -> bool:
        return any(
            Path(own).resolve().is_relative_to(path)
            for own in (name, name.rpartition(":")[0], name.rpartition("@")[0])
            if own
        )

    found = [name for name in names if name in (given, normal_name(given)) or name.endswith(f".py:{given}")]
    found = found or [name for name in names if path.exists() and is_at_path(name)]
    if len(found) > 1:
        raise InputError(f"--baseline {given} could be any of {listed(found)}. Name one")
    return found[0] if found else None


def always(given: str, data: Dataset) -> dict[str, Callable]:
    """Returns the rule that always takes this action, under its name, or nothing if there is no such action."""
    if isinstance(data.action_space, Discrete):
        names = action_names(data.schema, data.action_space.count)
        if (action := place_of(given, names)) is None:
            return {}
        name = names[action]
        answer = (np.arange(len(names)) == action).astype(np.float32)
    elif amount := number_label(given):
        name = amount
        answer = np.full(data.steps.action.shape[1], float(amount), np.float32)
    else:
        return {}

    def rule(observations: Any, legal: Any = None) -> np.ndarray:
        return np.tile(answer, (*observations.shape[:-1], 1))

    return {f"always {name}": rule}
