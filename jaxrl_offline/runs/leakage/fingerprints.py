"""Fingerprints of the episodes that a run trained on and held out, so that leakage into evaluation is detected."""

import dataclasses
import functools
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxrl_offline._util import arrays
from jaxrl_offline.data import Dataset, clusters, hashing, select_episodes
from jaxrl_offline.runs import legacy
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.runs.leakage import overlap
from jaxrl_offline.runs.leakage.cases import Cases
from jaxrl_offline.runs.leakage.overlap import Identity, RowFingerprint, Sketch
from jaxrl_offline.runs.record import DataRecord


@dataclasses.dataclass
class TrainingFingerprint:
    row_fingerprints: list[RowFingerprint]
    """Fingerprints of the run's own training data, and then of the data of the runs that it started from. Each has two,
    with and without the rewards, since a log that is read with another reward has still been seen.
    """
    held_out: np.ndarray
    """The numbers of the held-out episodes, in the file that it was given."""
    held_out_hashes: np.ndarray
    digest: np.ndarray
    """A hash of all the episodes of that file, which ignores their order."""
    complete: bool = True
    """False if the run started from another that has no fingerprint."""
    held_out_without_rewards: np.ndarray | None = None
    """Hashes of the held-out episodes without their rewards. Earlier records lack them."""
    cases: Sequence[Cases] = ()
    """Fingerprints of the training cases, with the run's own first. Earlier records lack them."""
    episodes: np.ndarray | None = None
    """For a log in shards, of which the sketches are too thin a sample: hashes of the long training episodes."""
    _saved: Path | None = None

    @classmethod
    def of(cls, data: Dataset, held_out: np.ndarray, started_from: Sequence[RunFolder] = ()) -> "TrainingFingerprint":
        data = data.as_vectors
        hashes = hashing.episode_hashes(data)
        seen = select_episodes(data, ~held_out, None) if held_out.any() else data
        has_repeats = len(np.unique(hashes)) < len(hashes)  # without any, the rows need no second hashing
        # A log is recognised by the rows that occur only once in it.
        if has_repeats and (copies := hashing.copies(seen)) is not None:
            seen = select_episodes(seen, np.sort(np.unique(copies, return_index=True)[1]), None)
        row_fingerprints = [RowFingerprint.of(seen), RowFingerprint.of(seen, rewards=False)]
        earlier = [cls.read(folder) for folder in started_from]
        inherited = {own.rows.hashes.tobytes(): own for x in earlier if x for own in x.row_fingerprints}
        complete = all(x and x.complete for x in earlier)
        places = np.flatnonzero(held_out).astype(np.uint32)
        bare = hashing.episode_hashes(data, rewards=False)[held_out] if held_out.any() else None
        inherited_cases = {own.probes.tobytes(): own for x in earlier if x for own in x.cases}
        cases = [*Cases.all_of(data, ~held_out), *inherited_cases.values()]
        known_by = places, hashes[held_out], np.asarray(hashes.sum())
        of_shards = [x.episodes for x in earlier if x and x.episodes is not None]
        episodes = np.unique(np.concatenate(of_shards)) if of_shards else None
        return cls([*row_fingerprints, *inherited.values()], *known_by, complete, bare, cases, episodes)

    @classmethod
    def read(cls, folder: RunFolder, at_hand: Dataset | None = None) -> "TrainingFingerprint | None":
        """Reads a run's fingerprint. Format 1 stored none, so it is computed from the run's dataset if available."""
        if not folder.episodes_file.exists():
            return cls.of_training_data(folder.record.data, at_hand)
        found = folder.episodes_file.stat()
        return cls._read(folder.episodes_file.resolve(), found.st_ino, found.st_mtime_ns)

    @classmethod
    def of_training_data(cls, record: DataRecord, at_hand: Dataset | None) -> "TrainingFingerprint | None":
        data = legacy.training_data(record, at_hand)
        return None if data is None else cls._of_whole(data)

    @classmethod
    @functools.lru_cache(maxsize=1)  # the runs of a sweep share their data
    def _of_whole(cls, data: Dataset) -> "TrainingFingerprint":
        return cls.of(data, np.zeros(len(data.episode_ends), bool))

    @classmethod
    @functools.lru_cache(maxsize=4)  # a run's checkpoints share it
    def _read(cls, file: Path, *version: int) -> "TrainingFingerprint":
        stored = arrays.read(file)

        def sketch(name: str) -> Sketch:
            return Sketch(stored[f"{name}/hashes"], stored[f"{name}/counts"])

        count = sum(name.endswith("rows/hashes") for name in stored)
        row_fingerprints = [
            RowFingerprint(sketch(f"traces/{i}/rows"), sketch(f"traces/{i}/passages")) for i in range(count)
        ]
        known_by = stored["held_out"], stored["held_out_hashes"], stored["digest"]
        count = sum(name.endswith("/probes") for name in stored)
        cases = [Cases(*(stored[f"cases/{i}/{name}"] for name in Cases._fields)) for i in range(count)]
        bare = stored.get("held_out_without_rewards")
        return cls(row_fingerprints, *known_by, bool(stored["complete"]), bare, cases, stored.get("episodes"))

    def save(self, path: Path) -> None:
        """Saves the fingerprint. The runs of one process share one file on disk, since it can reach megabytes."""
        if self._saved is None or not self._saved.exists():
            fields = {name: value for name, value in vars(self).items() if name not in ("_saved", "row_fingerprints")}
            # These two keep the names that the format began with.
            traces = [{"rows": own.rows, "passages": own.shingles} for own in self.row_fingerprints]
            arrays.save(path, fields | {"traces": traces})
            self._saved = path
            return
        try:
            os.link(self._saved, path)
        except OSError:
            shutil.copyfile(self._saved, path)

    def is_in(self, identity: Identity) -> bool:
        """Tells whether a dataset holds any of the run's training data."""
        if self.digest == identity.hashes.sum():
            return True
        if self.episodes is not None and np.isin(identity.hashes_without_rewards, self.episodes).any():
            return True
        own, *others = self.row_fingerprints
        # A reward of 0 hashes like none, so rows with rewards would match rows without by chance.
        has_bare_twin = bool(self.cases)
        if own.overlaps(identity.fingerprint) if has_bare_twin else identity.overlaps(own):
            return True
        if any(map(identity.overlaps, others)):
            return True
        if self.people_among(identity.data).any():
            return True
        return any(identity.once(own.probes.tobytes(), own.are_in) for own in self.cases)

    def people_among(self, data: Dataset) -> np.ndarray:
        """Marks the episodes whose people the run learned from."""
        known = np.zeros(len(data.episode_ends), bool)
        for own in self.cases:
            if own.are_people and not clusters.are_waived(data):
                known |= own.among(data.as_vectors.steps.observation[data.episode_starts])
        return known

    def cases_among(self, observation: np.ndarray) -> np.ndarray:
        """Marks the rows that are exactly training cases."""
        return np.any([np.zeros(len(observation), bool), *(own.among(observation) for own in self.cases)], axis=0)

    def judges_among(self, identity: Identity) -> np.ndarray | None:
        """Marks the episodes that may evaluate the run, if the dataset holds others too and they can be told apart."""
        if (known := self.people_among(identity.data)).any():
            return ~known
        return self.held_out_among(identity) if len(self.held_out) and self.is_in(identity) else None

    def trained_among(self, data: Dataset) -> np.ndarray:
        """Marks the episodes that may have trained the run."""
        data = data.as_vectors
        known = np.logical_or.reduceat(self.cases_among(data.steps.observation), data.episode_starts)
        if known.all() or not self.is_in(Identity(select_episodes(data, ~known, None))):
            return known
        return known | ~self.held_out_among(Identity(data)) if len(self.held_out) else np.ones_like(known)

    def held_out_among(self, identity: Identity) -> np.ndarray:
        """Marks the dataset's episodes that the run held out."""
        bare = self.held_out_without_rewards
        if (
            self._are_in_place(self.held_out_hashes, identity.hashes)
            or (bare is not None and self._are_in_place(bare, identity.hashes_without_rewards))
            or (self.cases and self.cases[0].are_in_place(identity.data))
        ):
            return np.isin(np.arange(len(identity.hashes)), self.held_out)
        found = overlap.find_episodes(self.held_out_hashes, identity.hashes)
        if bare is None or found.any():
            return found
        # Episodes that differ only in their rewards can no longer be told apart, so they are left out.
        hashes, place, count = np.unique(identity.hashes_without_rewards, return_inverse=True, return_counts=True)
        return (np.isin(hashes, bare) & (count == 1))[place]

    def _are_in_place(self, wanted: np.ndarray, hashes: np.ndarray) -> bool:
        return len(hashes) > self.held_out.max(initial=0) and bool((hashes[self.held_out] == wanted).all())


class SeenShards:
    """Builds a `TrainingFingerprint` a shard at a time."""

    def __init__(self) -> None:
        self._rows: list[RowFingerprint] = []
        self._of_episodes: list[tuple[np.ndarray, ...]] = []

    def add(self, data: Dataset, held_out: np.ndarray) -> None:
        data = data.as_vectors
        hashes, bare = (hashing.episode_hashes(data, rewards) for rewards in (True, False))
        is_long = data.episode_lengths >= overlap.SHINGLE  # shorter ones may recur by chance
        self._of_episodes.append(
            (hashes.sum(keepdims=True), hashes[held_out], bare[held_out], bare[is_long & ~held_out])
        )
        if not held_out.all():
            seen = select_episodes(data, ~held_out, None)
            rows = [RowFingerprint.of(seen, rewards) for rewards in (True, False)]
            self._rows = list(map(RowFingerprint.merged, self._rows, rows)) or rows

    def fingerprint(
        self, sample: Dataset, held_out: np.ndarray, started_from: Sequence[RunFolder]
    ) -> TrainingFingerprint:
        """The training cases are those of `sample`."""
        of_sample = TrainingFingerprint.of(sample, np.zeros(len(sample.episode_ends), bool), started_from)
        sums, hashes, bare, long = map(np.concatenate, zip(*self._of_episodes, strict=True))
        return dataclasses.replace(
            of_sample,
            row_fingerprints=[*self._rows, *of_sample.row_fingerprints[2:]],
            held_out=np.flatnonzero(held_out).astype(np.uint32),
            held_out_hashes=hashes,
            held_out_without_rewards=bare if len(bare) else None,
            digest=np.asarray(sums.sum()),
            episodes=long if of_sample.episodes is None else np.union1d(long, of_sample.episodes),
        )


def leakage_warnings(
    fingerprint: TrainingFingerprint | None, identity: Identity, assume_unseen: bool = False
) -> list[str]:
    """Returns the warnings about leakage from evaluating a run on a dataset. The run may have no fingerprint."""
    if fingerprint and fingerprint.people_among(identity.data).any():
        return [
            "it was trained on the people that it is judged on, going by their fixed features. "
            "Judge it on others, or if it will serve only these, pass --cluster none"
        ]
    if fingerprint and fingerprint.is_in(identity):
        return [
            "it was trained on episodes that it is judged on, which flatters it. "
            "Train with --holdout, or judge on a log that it has not seen"
        ]
    if (fingerprint and fingerprint.complete) or assume_unseen:
        return []
    return [
        "it may have been trained on these episodes, as it has no full record of its training data. "
        "If it never saw them, pass --assume-unseen"
    ]
