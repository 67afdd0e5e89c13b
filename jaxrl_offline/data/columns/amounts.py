"""An amount for each of some actions, such as a cost, as users type it: ACTION=NUMBER."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jaxrl_offline import settings
from jaxrl_offline.data.columns.names import listed, place_of
from jaxrl_offline.errors import InputError


def by_action(given: Iterable[str] | Mapping, actions: Sequence[str], flag: str, unset: float = 0.0) -> np.ndarray:
    """Returns the amount of each action. 30% is 0.3, and actions that are not named get `unset`."""
    amounts = {}
    for item in map(str, settings.as_tuple(given)):
        name, _, text = item.rpartition("=")
        try:
            amount = float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
        except ValueError:
            amount = math.nan
        if not (name and math.isfinite(amount)):
            raise InputError(f"{flag} takes ACTION=NUMBER, such as {actions[-1]}=0.5, not {item!r}")
        if (action := place_of(name, actions)) is None:
            raise InputError(f"{flag} {item}: there is no such action. The actions are {listed(actions)}")
        if action in amounts:
            raise InputError(f"{flag} names {actions[action]} twice")
        amounts[action] = amount
    return np.array([amounts.get(action, unset) for action in range(len(actions))])
