"""Which episodes a run learned from and which it held out, so that it is never judged on the former unawares."""

import dataclasses
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxrl_offline.data import Dataset, load_dataset, overlap, select_episodes
from jaxrl_offline.data.overlap import Sketch, Trace
from jaxrl_offline.errors import InputError
from jaxrl_offline.training import arrays
from jaxrl_offline.training.folder import RunFolder


@dataclasses.dataclass
class Exposure:
    traces: list[Trace]
    """Of its own training data first, and then of those of the runs that it started from."""
    held_out: np.ndarray
    """The numbers of the held-out episodes, in the file that it was given."""
    held_out_hashes: np.ndarray
    digest: np.ndarray
    """Of all the episodes of that file, in any order."""
    complete: bool = True
    """False if it started from a run that has no record."""
    _saved: Path | None = None

    @classmethod
    def of(cls, data: Dataset, held_out: np.ndarray, started_from: Sequence[RunFolder] = ()) -> "Exposure":
        hashes = overlap.episode_hashes(data)
        traces = [Trace.of(select_episodes(data, ~held_out, None) if held_out.any() else data)]
        earlier = [cls.read(folder) for folder in started_from]
        inherited = {trace.rows.hashes.tobytes(): trace for x in earlier if x for trace in x.traces}
        complete = all(x and x.complete for x in earlier)
        places = np.flatnonzero(held_out).astype(np.uint32)
        return cls([*traces, *inherited.values()], places, hashes[held_out], np.asarray(hashes.sum()), complete)

    @classmethod
    def read(cls, folder: RunFolder) -> "Exposure | None":
        """A run of format 1 has no record, and then its dataset stands in if that is still in its place."""
        if not folder.episodes_file.exists():
            data = _original_data(folder)
            return None if data is None else cls.of(data, np.zeros(len(data.episode_ends), bool))
        stored = arrays.read(folder.episodes_file)

        def sketch(name: str) -> Sketch:
            return Sketch(stored[f"{name}/hashes"], stored[f"{name}/counts"])

        count = sum(name.endswith("rows/hashes") for name in stored)
        traces = [Trace(sketch(f"traces/{i}/rows"), sketch(f"traces/{i}/passages")) for i in range(count)]
        return cls(traces, stored["held_out"], stored["held_out_hashes"], stored["digest"], bool(stored["complete"]))

    def save(self, path: Path) -> None:
        """The runs of one process share a single file on disk, since a large log's record can reach megabytes."""
        if self._saved is None or not self._saved.exists():
            arrays.save(path, {name: value for name, value in vars(self).items() if name != "_saved"})
            self._saved = path
            return
        try:
            os.link(self._saved, path)
        except OSError:
            shutil.copyfile(self._saved, path)

    def held_out_among(self, hashes: np.ndarray) -> np.ndarray:
        """A mask of the episodes with these hashes that the run held out."""
        in_place = len(hashes) > self.held_out.max(initial=0) and (hashes[self.held_out] == self.held_out_hashes).all()
        if in_place:
            return np.isin(np.arange(len(hashes)), self.held_out)
        return overlap.find_episodes(self.held_out_hashes, hashes)


def _original_data(folder: RunFolder) -> Dataset | None:
    description = folder.description()["data"]
    try:
        data = load_dataset(description["source"]) if Path(description["source"]).exists() else None
    except InputError:
        return None
    return data if data is not None and data.fingerprint == description["fingerprint"] else None
