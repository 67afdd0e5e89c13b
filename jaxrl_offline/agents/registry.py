"""Finding an agent by its name, in a researcher's own file, or in a notebook's cell."""

from pathlib import Path
from types import ModuleType
from typing import Any

from jaxrl_offline import agents
from jaxrl_offline.agents.own_code import import_file
from jaxrl_offline.agents.shared import goals, scores
from jaxrl_offline.errors import InputError, suggestion

Definition = Any
"""Anything with a `Config` and a `make`: a module, a class or a namespace."""

_NAMES = (
    *("bc", "cql", "bear", "awr", "awac", "ensemble", "brac", "abm", "iql", "td3bc", "rebrac"),
    *("mopo", "combo", "mobile", "fql", "ifql", "dt", "optidice"),
)
FOR_EPISODES: dict[str, Any] = {name: getattr(agents, name) for name in _NAMES}
"""The agents that train by gradient steps, on episodes of any length, and take continuous actions."""
FOR_GOALS: dict[str, Any] = {name: getattr(agents, name) for name in ("gcbc", "gcivl", "gciql", "qrl", "crl", "hiql")}
"""The agents that learn to reach any observation."""
BUILT_IN: dict[str, Any] = (
    FOR_EPISODES | {"bcq": agents.bcq} | FOR_GOALS | {"tree": agents.tree, "drlearner": agents.drlearner}
)


def find(agent: str | Path | Definition) -> Definition:
    """Returns the definition of an agent, given a built-in name, a path ending in .py, or a definition."""
    if isinstance(agent, str | Path):
        name = str(agent)
        if not name.endswith(".py") and name.lower() not in BUILT_IN:
            raise InputError(f"There is no agent {name!r}. {suggestion(name, BUILT_IN)}")
        agent = import_file(Path(name)) if name.endswith(".py") else BUILT_IN[name.lower()]
    if not hasattr(agent, "make") or not hasattr(getattr(agent, "Config", None), "batch_size"):
        place = getattr(agent, "__file__", None) or name_of(agent)
        raise InputError(f"{place}: an agent defines make(config, spec) and a Config with a batch_size")
    return agent


def name_of(agent: Definition) -> str:
    """Returns the name of a built-in agent, a file or a class. Only a built-in agent has a name in `BUILT_IN`."""
    for name, module in BUILT_IN.items():
        if agent is module:
            return name
    if isinstance(agent, ModuleType):
        return Path(getattr(agent, "__file__", None) or f"{agent.__name__}.py").name
    name = getattr(agent, "__name__", "agent")
    return f"own-{name}" if name in BUILT_IN else name


def stock_of(agent: Definition) -> str | None:
    """Returns the built-in agent of which this is a variant: the one whose `Config` it has or extends."""
    stock = (
        name for name, module in BUILT_IN.items() if agent is not module and issubclass(agent.Config, module.Config)
    )
    return next(stock, None)


def learns_goals(agent: Definition) -> bool:
    return issubclass(agent.Config, goals.Settings)


def learns_from_scores(agent: Definition) -> bool:
    return issubclass(agent.Config, scores.Settings)
