"""Trees of arrays as .npz files whose entries are named by tree path. Nothing is pickled."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_offline._util import files, npz
from jaxrl_offline.errors import InputError


def name_of(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def named(tree: Any) -> dict[str, Any]:
    return {name_of(key): leaf for key, leaf in jax.tree.leaves_with_path(tree)}


def replaced(tree: Any, leaves: dict[str, Any]) -> Any:
    """Returns the tree with these named leaves in place of its own."""
    return jax.tree.map_with_path(lambda key, leaf: leaves.get(name_of(key), leaf), tree)


def save(path: Path, tree: Any) -> None:
    with files.replacing(path) as file:
        np.savez(file, **named(jax.tree.map(np.asarray, tree)))


read = npz.read


def load(path: Path, template: Any) -> Any:
    """Loads a tree like `template`, every leaf of which must be in the file with the same shape."""
    return filled(template, read(path), path)


def filled(template: Any, stored: dict[str, np.ndarray], path: Path) -> Any:
    for name, leaf in named(template).items():
        if name not in stored or stored[name].shape != np.shape(leaf):
            raise InputError(f"{path}: does not match the run's settings: no {name} of shape {np.shape(leaf)}")
    return replaced(template, stored)


def without_training_state(state: Any, fields: tuple[str, ...] | None) -> Any:
    """Returns the state with None in place of optimisers and of any top-level field that is not named."""

    def keep(key: jax.tree_util.KeyPath, leaf: Any) -> Any:
        parts = name_of(key).split("/")
        return leaf if "optimizer" not in parts and (fields is None or parts[0] in fields) else None

    return jax.tree.map_with_path(keep, state)
