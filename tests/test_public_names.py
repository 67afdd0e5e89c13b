"""What a released manual shows still exists, and whatever is public is documented."""

import functools
import importlib
import inspect
import pkgutil
import re

from locations import ROOT, STORED

import jaxrl_offline


def public_names():
    found = [x.name for x in pkgutil.walk_packages(jaxrl_offline.__path__, "jaxrl_offline.") if "._" not in x.name]
    modules = map(importlib.import_module, ["jaxrl_offline", *found])
    return [(module, name) for module in modules for name in getattr(module, "__all__", ())]


def test_every_name_that_a_released_manual_shows_is_public():
    _, *lines = (STORED / "documented-names.txt").read_text().splitlines()
    for path, *names in map(str.split, lines):
        module = importlib.import_module(path)
        for name in names:
            assert name.partition(".")[0] in module.__all__, (path, name)
            functools.reduce(getattr, name.split("."), module)


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]*`", manual, re.DOTALL))))
    assert [f"{module.__name__}.{name}" for module, name in public_names() if name not in shown] == []


def test_every_public_function_and_class_has_a_docstring():
    def is_documented(value):
        # Dataclasses and named tuples get their signature as a docstring.
        return value.__doc__ and not value.__doc__.startswith(f"{value.__name__}(")

    values = {f"{module.__name__}.{name}": getattr(module, name) for module, name in public_names() if name != "make"}
    own = {name: x for name, x in values.items() if inspect.isfunction(x) or inspect.isclass(x)}
    assert [name for name, value in own.items() if not is_documented(value)] == []
