"""What launched a run: the command, the date, the git commit, and the user's own source files."""

import ast
import dataclasses
import datetime
import importlib.util
import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxrl_offline._util import files
from jaxrl_offline.agents import own_code, registry
from jaxrl_offline.agents.code_hash import sources_of
from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.runs.folder import RunFolder

FORMAT_VERSION = 1


def command_line() -> str:
    return shlex.join(sys.orig_argv)


@dataclasses.dataclass(frozen=True)
class Origin:
    """It is taken as training starts, so that later edits do not reach runs that were still waiting their turn."""

    facts: dict[str, Any]
    sources: dict[Path, bytes]

    @classmethod
    def now(cls, agent: registry.Definition, command: str) -> "Origin":
        home = agent if isinstance(agent, ModuleType) else sys.modules.get(agent.make.__module__)
        modules = [module for module in (home, sys.modules.get("__main__")) if module and own_code.is_own(module)]
        folder = next((Path(module.__file__ or "").absolute().parent for module in modules), Path.cwd())
        commit = _git(folder, "rev-parse", "HEAD")
        # Untracked files would count the runs themselves, and the code among them is copied anyway.
        changes = commit and _git(folder, "status", "--porcelain", "--untracked-files=no")
        facts = {
            "command": command,
            "folder": str(Path.cwd()),
            "date": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
            "commit": commit,
            "dirty": None if changes is None else bool(changes),
        }
        return cls(facts, _own_sources(agent, modules))

    def write(self, run: RunFolder, step: int) -> None:
        """Adds a launch to the run's. Its code gets a folder of its own only if it differs from the last launch's."""
        launches = launches_of(run)
        code = run.path / ((launches and launches[-1]["code"]) or run.code_folder.name)
        kept = {code / place: text for place, text in self.sources.items() if (code / place).exists()}
        if any(copy.read_bytes() != text for copy, text in kept.items()):
            code = run.path / f"{run.code_folder.name}-{len(launches) + 1}"
        for place, text in self.sources.items():
            with files.replacing(code / place) as copy:
                copy.write(text)
        launches.append(self.facts | {"step": step, "code": code.name if self.sources else None})
        files.write_json(run.origin_file, {"format_version": FORMAT_VERSION, "launches": launches})


def launches_of(run: RunFolder) -> list[dict[str, Any]]:
    if not run.origin_file.exists():
        return []
    try:
        launches = json.loads(run.origin_file.read_bytes())["launches"]
        return [{"code": None} | launch for launch in launches]
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{run.origin_file}: malformed: {first_line(error)}") from None


def _git(folder: Path, *words: str) -> str | None:
    try:
        command = ["git", "--no-optional-locks", *words]
        return subprocess.run(command, cwd=folder, capture_output=True, check=True, errors="replace").stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def _own_sources(agent: registry.Definition, modules: list[ModuleType]) -> dict[Path, bytes]:
    """Returns the agent's files, these modules, and the modules that they import and that are not installed."""
    found = dict(sources_of(agent))
    for module in modules:
        depth = len(module.__package__.split(".")) if module.__package__ else 0
        if (place := Path(*Path(module.__file__ or "").parts[-1 - depth :])) not in found:
            found[place] = own_code.source_of(module)
        imported = dict.fromkeys(_imported_by(module, found[place]))
        modules += [other for other in imported if other not in modules and own_code.is_own(other)]
    return found


def _imported_by(module: ModuleType, source: bytes) -> Iterator[ModuleType]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # it is being edited while the script runs
        return
    for node in ast.walk(tree):
        dots = "." * getattr(node, "level", 0)
        if not isinstance(node, ast.Import | ast.ImportFrom) or (dots and not module.__package__):
            continue
        for alias in node.names:
            name = ".".join(filter(None, [getattr(node, "module", None), alias.name]))
            parts = importlib.util.resolve_name(dots + name, module.__package__).split(".")
            yield from filter(None, (sys.modules.get(".".join(parts[: end + 1])) for end in range(len(parts))))
