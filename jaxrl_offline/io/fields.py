"""Arrays under other libraries' names and conventions, as the arguments of `Dataset.from_arrays`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxrl_offline.data import checks
from jaxrl_offline.errors import InputError

# Each field under the names that it commonly has. An optional field that went unrecognised would be a misread.
D4RL_NAMES = {
    "observations": ("observations", "observation", "obs"),
    "actions": ("actions", "action"),
    "rewards": ("rewards", "reward"),
    "terminals": ("terminals", "terminal", "terminations", "terminated"),
    "timeouts": (
        *("timeouts", "timeout", "time_outs", "episode_terminals"),
        *("truncations", "truncation", "truncated", "truncateds"),
    ),
    "next_observations": ("next_observations", "next_observation", "next_obs"),
    "action_log_probs": ("infos/action_log_probs", "action_log_probs"),
    "legal_actions": ("legal_actions", "action_mask", "action_masks"),
    "next_legal_actions": ("next_legal_actions", "next_action_mask", "next_action_masks"),
}
# TorchRL keeps a step's outcome under next/. Its flags beside the observation are those of the step before.
_TORCHRL_NAMES = {
    "rewards": ("next/reward",),
    "terminals": ("next/terminated",),
    "timeouts": ("next/truncated",),
    "next_observations": ("next/observation",),
    "dones": ("next/done",),
}
# These are the names in RLlib, Stable-Baselines3, OGBench and jaxrl.
_OTHER_NAMES = {
    "terminals": ("terminateds",),
    "next_observations": ("new_obs",),
    "action_log_probs": ("action_logp",),
    "dones": ("dones", "done", "dones_float"),
    "masks": ("masks",),
    "valids": ("valids",),
    "episodes": ("eps_id",),
    "starts": ("episode_starts",),
}
_OF_NO_REWARD = re.compile("infos|metadata")
RING = "pos", "full"
"""Where Stable-Baselines3's buffer will write next, and whether it has gone round."""


def names_in(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Lists every field by its path. Observations stay whole, whatever parts they have."""
    found: dict[str, Any] = {}
    for name, node in arrays.items():
        is_group = isinstance(node, Mapping) and name in ("next", "infos", "metadata")
        found |= {f"{name}/{key}": part for key, part in node.items()} if is_group else {str(name): node}
    return found


def match(names: Iterable[str], source: str, *tables: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    """Maps each field to the name that it has in the source. An earlier table wins."""
    names = list(names)
    found: dict[str, str] = {}
    for table in tables or (_TORCHRL_NAMES, D4RL_NAMES, _OTHER_NAMES):
        for field in (field for field in table if field not in found):
            matches = [name for name in names if name.strip().lower() in table[field]]
            if len(matches) > 1:
                raise InputError(f"{source}: both {matches[0]} and {matches[1]} could be the {field}; keep one")
            if matches:
                found[field] = matches[0]
    return found


def require(found: Mapping[str, str], names: list[str], source: str) -> None:
    tells_terminals = (
        "masks" in found or ("starts" in found and "dones" not in found) or ("dones" in found and "timeouts" in found)
    )
    for field in "observations", "actions", "rewards", "terminals":
        if field == "terminals" and "dones" in found and not (field in found or tells_terminals):
            raise InputError(
                f"{source}: {found['dones']} may mix true endings with time limits. Add timeouts, "
                "or rename it terminals if every episode really ends there"
            )
        if field == "rewards" and set(names) <= {*found.values(), *RING, *filter(_OF_NO_REWARD.match, names)}:
            continue  # demonstrations. Any other field might be the reward, under a name that is not known
        if field not in found and not (field == "terminals" and tells_terminals):
            present = ", ".join(list(names)[:12]) or "nothing"
            raise InputError(f"{source}: the field {field} is missing. It holds {present}")


def in_d4rls_terms(given: dict[str, Any], source: str) -> tuple[dict[str, Any], list[str]]:
    """Converts other libraries' flags to terminals and timeouts, and returns notes on the conversion."""
    fields = _one_environment_after_another({"rewards": None} | given)
    others = {name: fields.pop(name) for name in ("dones", "masks", "valids", "episodes", "starts") if name in fields}
    if "masks" in others and np.size(others["masks"]) != len(others["masks"]):
        raise InputError(f"{source}: masks has several values in each row. If they mark actions, name it legal_actions")
    if not others:
        return fields, []
    read = checks.FieldChecker(source, len(checks.numeric(fields["actions"], "actions", source)), "actions")
    unset = np.zeros(read.rows, bool)
    terminal, timeout = (read.flags(fields[x], x) if x in fields else unset for x in ("terminals", "timeouts"))
    done = read.flags(others["dones"], "dones") if "dones" in others else unset
    notes = []
    if "masks" in others:
        timeout = timeout | terminal | done
        terminal = ~read.flags(others["masks"], "masks")
        if timeout.any():  # episodes go on past a mask of 0, until their own flag
            fields["resets"] = "timeouts"
        notes.append("masks says where nothing follows, so the other flags only end episodes.")
    elif "terminals" in fields:
        timeout = timeout | (done & ~terminal)
    else:
        terminal = done & ~timeout
    if "valids" in others and "next_observations" not in fields:
        # OGBench's compact form flags an episode's final observation and the row before it.
        closing = ~read.flags(others["valids"], "valids")
        timeout = (timeout & ~np.roll(closing, -1)) | closing
        terminal = terminal & ~closing
        fields |= {name: _without(fields[name], closing) for name in ("actions", "rewards") if fields[name] is not None}
    if "episodes" in others:
        ids = np.ravel(others["episodes"])
        timeout = timeout | read.flags(np.append(ids[1:] != ids[:-1], True), "eps_id")
    if "starts" in others:
        timeout = timeout | np.append(read.flags(others["starts"], "episode_starts")[1:], True)
        if others.keys() == {"starts"} and "terminals" not in fields:
            notes.append("episode_starts does not say which episodes really ended, so all count as cut off.")
    return fields | {"terminals": terminal, "timeouts": timeout}, notes


def filled_rows(stored: dict[str, Any], source: str) -> dict[str, Any]:
    """Returns the rows that a ring buffer has written, oldest first. Other arrays pass unchanged."""
    if not all(name in stored and np.size(stored[name]) == 1 for name in RING):
        return stored
    position, is_full = (int(np.asarray(stored[name]).item()) for name in RING)

    def in_order(name: str, values: Any) -> Any:
        if isinstance(values, Mapping):
            return {key: in_order(name, part) for key, part in values.items()}
        if name in RING or not np.ndim(values):
            return values
        if not 0 <= position <= len(values):
            raise InputError(f"{source}: pos is {position}, but {name} has {len(values)} rows")
        return np.roll(values, -position, axis=0) if is_full else values[:position]

    return {name: in_order(name, values) for name, values in stored.items()}


def of_imitation(stored: dict[str, Any], source: str) -> dict[str, Any]:
    """Converts from the library imitation, which stores final observations, episode starts, and how each ended."""
    observations, actions = np.asarray(stored["obs"]), np.asarray(stored["acts"])
    ends = np.append(stored["indices"], len(actions)).astype(int)
    lengths = np.diff(ends, prepend=0)
    if lengths.min() < 1 or len(observations) != len(actions) + len(ends) or np.shape(stored["terminal"]) != ends.shape:
        raise InputError(
            f"{source}: indices and terminal do not match obs, with one row more in each episode than acts"
        )
    rows = np.arange(len(actions)) + np.repeat(np.arange(len(ends)), lengths)
    timeouts, terminals = np.zeros((2, len(actions)), bool)
    timeouts[ends - 1] = True
    terminals[ends - 1] = stored["terminal"]
    fields = {"observations": observations[rows], "next_observations": observations[rows + 1], "actions": actions}
    rewards = {"rewards": stored["rews"]} if "rews" in stored else {}
    return fields | rewards | {"terminals": terminals, "timeouts": timeouts}


def _without(values: Any, rows: np.ndarray) -> np.ndarray:
    values = np.array(values, np.float32)
    values[rows] = np.nan
    return values


def _one_environment_after_another(fields: dict[str, Any]) -> dict[str, Any]:
    """Flattens the (steps, environments, ...) of Stable-Baselines3 and vector environments, by environment."""
    shape: Any = getattr(fields["rewards"], "shape", ())
    observed = getattr(fields["observations"], "shape", ())
    if len(shape) != 2 or len(observed) < 3 or observed[:2] != shape:
        return dict(fields)
    arrays = {name: np.asarray(values) for name, values in fields.items()}
    arrays.setdefault("episodes", np.broadcast_to(np.arange(shape[1]), shape))
    return {
        name: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]) if x.shape[:2] == shape else x for name, x in arrays.items()
    }
