"""Writes the API reference from the docstrings: a page for each module whose `__all__` names anything."""

import importlib
import pkgutil
import sys
import warnings
from pathlib import Path

import pdoc.doc
import pdoc.render

import jaxrl_offline


def main(out: Path):
    found = [x.name for x in pkgutil.walk_packages(jaxrl_offline.__path__, "jaxrl_offline.") if "._" not in x.name]
    public = [name for name in ["jaxrl_offline", *found] if getattr(importlib.import_module(name), "__all__", None)]
    for module in map(importlib.import_module, public):
        vars(module).update({name: getattr(module, name) for name in module.__all__})  # some load on first use
    warnings.filterwarnings("ignore", "Error parsing type annotation")  # JAX's aliases name its private modules
    modules = {name: pdoc.doc.Module.from_name(name) for name in public}
    pdoc.render.configure(show_source=False)
    for name, module in modules.items():
        page = out / f"{name.replace('.', '/')}.html"
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(pdoc.render.html_module(module, modules), encoding="utf-8")
    (out / "index.html").write_text(pdoc.render.html_index(modules), encoding="utf-8")
    (out / "search.js").write_text(pdoc.render.search_index(modules), encoding="utf-8")
    print(f"Wrote {len(modules)} pages. Open {out / 'index.html'}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
