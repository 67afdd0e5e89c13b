"""robomimic's HDF5 (Mandlekar et al. 2021): a group for each demonstration, whose dones mark every successful step."""

import dataclasses
from collections.abc import Sequence

import h5py
import numpy as np

from jaxrl_offline.data.checks.limits import check_fits
from jaxrl_offline.data.columns import layout
from jaxrl_offline.data.columns.names import natural_order
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.errors import InputError
from jaxrl_offline.io import episodes
from jaxrl_offline.io.hdf5_sizes import hdf5_bytes


def is_demonstrations(file: h5py.File) -> bool:
    return isinstance(file.get("data"), h5py.Group) and any(name.startswith("demo_") for name in file["data"])


def read(file: h5py.File, keys: Sequence[str], source: str) -> Dataset:
    demos = {name: file["data"][name] for name in sorted(file["data"], key=natural_order)}
    for name, demo in demos.items():
        if absent := {"obs", "actions"} - demo.keys():
            raise InputError(f"{source}: data/{name} has no {min(absent)}")
    observed = {name: layout.select(demo["obs"], keys, source) for name, demo in demos.items()}
    check_fits(source, sum((1 + (x.ndim < 3)) * hdf5_bytes(x) for _, x in layout.parts(observed)))

    def episode(name: str) -> episodes.Episode:
        demo = demos[name]
        done = np.ravel(demo["dones"]) != 0 if "dones" in demo else np.zeros(len(demo["actions"]), bool)
        steps = int(done.argmax()) + 1 if done.any() else len(done)
        closed = "next_obs" in demo
        observations = {
            path: np.concatenate([part[:steps], demo["next_obs"][path][steps - 1 : steps]]) if closed else part[:steps]
            for path, part in layout.parts(observed[name])
        }
        rewards = demo["rewards"][:steps] if "rewards" in demo else None
        return episodes.Episode(name, observations, demo["actions"][:steps], rewards, bool(done.any()), closed)

    data = episodes.join(map(episode, demos), source)
    later = sum(len(demo["actions"]) for demo in demos.values()) - len(data.usable)
    notes = (f"Left out {later:,} steps that follow their episode's first success.",)
    return dataclasses.replace(data, notes=notes) if later else data
