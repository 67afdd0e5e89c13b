"""robomimic's HDF5 (Mandlekar et al. 2021): a group for each demonstration, whose dones mark every successful step."""

import dataclasses
from collections.abc import Iterator, Sequence

import h5py
import numpy as np

from jaxrl_offline.data.checks.limits import check_piece_fits
from jaxrl_offline.data.columns import layout
from jaxrl_offline.data.columns.names import natural_order
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.errors import InputError
from jaxrl_offline.io import episodes
from jaxrl_offline.io.hdf5_sizes import hdf5_bytes


def is_demonstrations(file: h5py.File) -> bool:
    return isinstance(file.get("data"), h5py.Group) and any(name.startswith("demo_") for name in file["data"])


def read(file: h5py.File, keys: Sequence[str], source: str, most: float) -> Iterator[Dataset]:
    demos = {name: file["data"][name] for name in sorted(file["data"], key=natural_order)}
    for name, demo in demos.items():
        if absent := {"obs", "actions"} - demo.keys():
            raise InputError(f"{source}: data/{name} has no {min(absent)}")
    observed = {name: layout.select(demo["obs"], keys, source) for name, demo in demos.items()}
    sizes = {name: sum((1 + (x.ndim < 3)) * hdf5_bytes(x) for _, x in layout.parts(observed[name])) for name in demos}
    check_piece_fits(source, sum(sizes.values()), most)

    def episode(name: str) -> episodes.Episode:
        demo = demos[name]
        done = np.ravel(demo["dones"]) != 0 if "dones" in demo else np.zeros(len(demo["actions"]), bool)
        steps = int(done.argmax()) + 1 if done.any() else len(done)
        closed = "next_obs" in demo
        if closed and (absent := [path for path, _ in layout.parts(observed[name]) if path not in demo["next_obs"]]):
            raise InputError(
                f"{source}: data/{name} has no next_obs/{absent[0]}. Choose others with --observation-keys"
            )
        observations = {
            path: np.concatenate([part[:steps], demo["next_obs"][path][steps - 1 : steps]]) if closed else part[:steps]
            for path, part in layout.parts(observed[name])
        }
        rewards = demo["rewards"][:steps] if "rewards" in demo else None
        return episodes.Episode(name, observations, demo["actions"][:steps], rewards, bool(done.any()), closed)

    for names in map(list, episodes.in_groups(demos, sizes.__getitem__, most)):
        data = episodes.join(map(episode, names), source)
        later = sum(len(demos[name]["actions"]) for name in names) - len(data.usable)
        notes = (f"Left out {later:,} steps that follow their episode's first success.",)
        yield dataclasses.replace(data, notes=notes) if later else data
