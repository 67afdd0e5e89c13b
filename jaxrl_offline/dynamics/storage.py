"""Stores a model as one .npz file, so that it need be fitted only once."""

import dataclasses
import json
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from jaxrl_offline import settings
from jaxrl_offline._util import arrays, files
from jaxrl_offline.data import Dataset
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.dynamics.ensemble import Ensemble
from jaxrl_offline.dynamics.fitting import Config, fit
from jaxrl_offline.dynamics.model import Error, Model
from jaxrl_offline.errors import InputError

_log = logging.getLogger(__name__)

FORMAT_VERSION = 1


def save(model: Model, path: str | os.PathLike) -> None:
    """Writes a model to an .npz file."""
    ensemble = model.ensemble
    description = {
        "format_version": FORMAT_VERSION,
        "shape": {"hidden": ensemble.hidden, "actions": ensemble.actions, "clock": ensemble.clock},
        "states": ensemble.scaler.states,
        "errors": model.errors,
        "facts": {"ending_error": model.ending_error, "steps": model.steps, "fingerprint": model.fingerprint},
        "settings": model.settings,
    }
    stored = {"dynamics": np.array(json.dumps(description)), "ensemble": ensemble, "held_out_by": model.held_out_by}
    arrays.save(files.path(path), stored)


def load(path: str | os.PathLike) -> Model:
    """Reads a model from the .npz file that `save` wrote."""
    stored: Any = traverse_util.unflatten_dict(arrays.read(files.path(path)), sep="/")
    try:
        description = json.loads(stored["dynamics"].item())
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path}: was written by a later version, in format {description['format_version']}")
        shape = description["shape"] | {"hidden": tuple(description["shape"]["hidden"])}
        scaler = Scaler(**stored["ensemble"].pop("scaler"), states=description["states"])
        ensemble = Ensemble(**stored["ensemble"], scaler=scaler, **shape)
        errors = tuple(Error(*row) for row in description["errors"])
        return Model(
            ensemble, stored["held_out_by"], errors, **description["facts"], settings=description.get("settings")
        )
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{path}: is not a model of the dynamics: cannot read {error}") from None


def load_or_fit(
    path: str | os.PathLike,
    data: Dataset,
    config: Config | None = None,
    seed: int = 0,
    *,
    timed: bool = False,
    progress: bool = False,
    checkpoint: Path | None = None,
) -> Model:
    """Loads the model in this file, which must match the data and any `config`, or else fits and saves one."""
    wanted = settings.to_json(config or Config()) | {"seed": int(seed)}
    if files.path(path).exists():
        _log.info(f"Using the model in {path}.")
    else:
        files.path(path).parent.mkdir(parents=True, exist_ok=True)  # a bad path fails before the fit
        fitted = fit(data, config, seed, timed=timed, progress=progress, checkpoint=checkpoint)
        save(dataclasses.replace(fitted, settings=wanted), path)
    model = load(path)
    if model.fingerprint != data.fingerprint or bool(model.ensemble.clock) != timed:
        raise InputError(
            f"{path}: is a model of other episodes than {data.source}, or another horizon. Name a new file"
        )
    for name, was in (model.settings or {"hidden": list(model.ensemble.hidden)}).items():
        if config is not None and was != wanted[name]:
            raise InputError(
                f"{path}: was fitted with {name} {settings.spell(was)}, not {settings.spell(wanted[name])}. "
                "Give the same settings, or name a new file"
            )
    return model
