"""A researcher's own source files, as they were imported. The files on disk may have been edited since."""

import ast
import importlib.util
import site
import struct
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

import jaxrl_offline
from jaxrl_offline.errors import InputError

# Kept on a module's spec, which reloading replaces.
_SOURCE = "source_as_imported"
_ALL_SOURCES = "sources_as_imported"


def is_own(module: ModuleType | None) -> bool:
    """Tells whether a module comes from a file that is not installed."""
    file = Path(getattr(module, "__file__", None) or "").resolve()
    installed = *site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")
    places = *installed, *jaxrl_offline.__path__
    return file.suffix == ".py" and file.is_file() and not any(file.is_relative_to(Path(x).resolve()) for x in places)


def import_file(path: Path) -> ModuleType:
    """Runs a file afresh, with the neighbouring files that it imports as they are now."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    file = path.absolute()
    sources = _with_neighbours(file, file.parent, Path.read_bytes)
    _forget_others({_module_name(place): file.parent / place for place in list(sources)[1:]})
    folder = str(path.resolve().parent)
    sys.path[:] = [folder, *(other for other in sys.path if other != folder)]  # as `python FILE` does
    spec = importlib.util.spec_from_file_location(f"jaxrl_offline_agent_{path.stem}", path)
    assert spec is not None
    setattr(spec, _ALL_SOURCES, sources)
    # Dataclasses and their help text are looked up through sys.modules.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Not through the loader, whose cache misses an edit of the same length within a second.
    exec(compile(sources[Path(file.name)], file, "exec"), vars(module))
    for place, source in list(sources.items())[1:]:
        if helper := _loaded(file.parent / place, file.parent):
            vars(helper.__spec__).setdefault(_SOURCE, source)
    return module


def _forget_others(wanted: dict[str, Path]) -> None:
    """Has these modules imported again, if any was edited or came from another folder."""
    loaded = {name: sys.modules[name] for name in wanted if is_own(sys.modules.get(name))}
    if any(not wanted[name].samefile(x.__file__ or "") or _was_edited(x) for name, x in loaded.items()):
        for name in loaded:
            del sys.modules[name]
            Path(importlib.util.cache_from_source(str(wanted[name]))).unlink(missing_ok=True)
        importlib.invalidate_caches()


def _was_edited(module: ModuleType) -> bool:
    file = Path(module.__file__ or "")
    if (known := getattr(module.__spec__, _SOURCE, None)) is not None:
        return known != file.read_bytes()
    cache = Path(importlib.util.cache_from_source(str(file)))
    if sys.dont_write_bytecode or not cache.is_file():
        return False
    # Importing wrote the source's time and size into the header of its bytecode (PEP 552).
    is_hashed, *stamp = struct.unpack("<4x3I", cache.read_bytes()[:16])
    return not is_hashed and stamp != [int(file.stat().st_mtime), file.stat().st_size]


def sources_of(module: ModuleType) -> dict[Path, bytes]:
    """Returns a module's source and then that of the neighbouring files that it imports, by their relative paths."""
    if (known := getattr(module.__spec__, _ALL_SOURCES, None)) is not None:
        return known
    file = Path(getattr(module, "__file__", None) or "").absolute()
    if not file.is_file():
        return {}
    root = file.parents[(module.__package__ or "").count(".") + bool(module.__package__)]

    def read(own: Path) -> bytes:
        loaded = module if own == file else _loaded(own, root)
        return own.read_bytes() if loaded is None else source_of(loaded)

    return _with_neighbours(file, root, read)


def source_of(module: ModuleType) -> bytes:
    file = Path(module.__file__ or "")
    if module.__spec__ is None or module.__name__ == "__main__":
        return file.read_bytes()
    if not hasattr(module.__spec__, _SOURCE):
        if _was_edited(module):
            raise InputError(
                f"{file} was edited after it was imported. Reload it, so that the run records what it runs"
            )
        setattr(module.__spec__, _SOURCE, file.read_bytes())
    return getattr(module.__spec__, _SOURCE)


def _module_name(place: Path) -> str:
    return ".".join(place.with_suffix("").parts).removesuffix(".__init__")


def _loaded(file: Path, root: Path) -> ModuleType | None:
    module = sys.modules.get(_module_name(file.relative_to(root)))
    return module if module and module.__spec__ and is_own(module) and file.samefile(module.__file__ or "") else None


def _with_neighbours(file: Path, root: Path, read: Callable[[Path], bytes]) -> dict[Path, bytes]:
    found = [file]
    sources = {}
    for known in found:
        sources[known.relative_to(root)] = source = read(known)
        others = dict.fromkeys(_imported_by(known, source, root))
        found += [other for other in others if other not in found and other.is_relative_to(root)]
    return sources


def _imported_by(file: Path, source: bytes, root: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(source, file)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level = getattr(node, "level", 0)
        for alias in node.names:
            parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
            place = file.parents[level - 1] if level else root
            for part in parts if parts[0] != "jaxrl_offline" else ():
                place = place / part
                yield from filter(Path.is_file, (place.with_name(f"{part}.py"), place / "__init__.py"))
