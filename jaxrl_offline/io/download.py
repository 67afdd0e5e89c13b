"""D4RL's datasets by name (Fu et al. 2020), downloaded once."""

import contextlib
import dataclasses
import itertools
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock

from jaxrl_offline import tasks
from jaxrl_offline._util import files, npz
from jaxrl_offline._util.progress import progress_bar
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.errors import InputError, first_line, suggestion
from jaxrl_offline.io import d4rl
from jaxrl_offline.io.reading import Reading

_log = logging.getLogger(__name__)

_HOST = "http://rail.eecs.berkeley.edu/datasets/offline_rl"
_RETRIES = 3
_TIMEOUT_SECONDS = 30
_BODIES = ("halfcheetah", "hopper", "walker2d", "ant")


def _paths() -> dict[str, str]:
    """Returns each dataset's path on the host, as d4rl/infos.py gives it."""
    paths: dict[str, str] = {}
    qualities = "random", "medium", "expert", "medium-replay", "medium-expert", "full-replay"
    for body, quality in itertools.product(_BODIES, qualities):
        stem = f"{body}_{quality.replace('-', '_')}"
        paths |= {f"{body}-{quality}-{v}": f"gym_mujoco_{v}/{stem}-{v}" for v in ("v2", "v1")}
        if quality != "full-replay":
            paths[f"{body}-{quality}-v0"] = "gym_mujoco/" + (
                f"{body.removesuffix('2d')}_mixed" if quality == "medium-replay" else stem
            )
    mazes = {"umaze": ("u", False, False), "umaze-diverse": ("u", True, True)}
    for size, maze in ("medium", "big"), ("large", "hardest"):
        mazes |= {f"{size}-play": (maze, True, False), f"{size}-diverse": (maze, True, True)}
    for name, (maze, starts, goals) in mazes.items():
        stem = f"Ant_maze_{maze}-maze_noisy_multistart_{starts}_multigoal_{goals}_sparse"
        paths |= {f"antmaze-{name}-v2": f"ant_maze_v2/{stem}_fixed", f"antmaze-{name}-v0": f"ant_maze_new/{stem}"}
    for size, (suffix, rewards) in itertools.product(
        ("umaze", "medium", "large"), (("", "sparse"), ("-dense", "dense"))
    ):
        paths[f"maze2d-{size}{suffix}-v1"] = f"maze2d/maze2d-{size}-{rewards}-v1"
        paths[f"maze2d-eval-{size}{suffix}-v1"] = f"maze2d/maze2d-eval-{size}-{rewards}-v1"
    paths |= {"maze2d-open-v0": "maze2d/maze2d-open-sparse", "maze2d-open-dense-v0": "maze2d/maze2d-open-dense"}
    paths["ant-random-expert-v0"] = "gym_mujoco/ant_random_expert"
    for body, quality in itertools.product(_BODIES, qualities[:-1]):
        paths[f"bullet-{body}-{quality}-v0"] = f"bullet/bullet-{body}_{quality.replace('-', '_')}"
    for size in "open", "umaze", "medium", "large":
        paths[f"bullet-maze2d-{size}-v0"] = f"bullet/bullet-maze2d-{size}-sparse"
    for road, (driver, stem) in itertools.product(("ring", "merge"), (("random", "random"), ("controller", "idm"))):
        paths[f"flow-{road}-{driver}-v0"] = f"flow/flow-{road}-v0-{stem}"
    for task in "pen", "hammer", "door", "relocate":
        first = {
            "human": f"{task}-v0_demos_clipped",
            "cloned": f"{task}-demos-v0-bc-combined",
            "expert": f"{task}-v0_expert_clipped",
        }
        for kind, stem in first.items():
            paths |= {f"{task}-{kind}-v1": f"hand_dapg_v1/{task}-{kind}-v1", f"{task}-{kind}-v0": f"hand_dapg/{stem}"}
    paths["kitchen-complete-v0"] = "kitchen/mini_kitchen_microwave_kettle_light_slider-v0"
    paths["kitchen-partial-v0"] = "kitchen/kitchen_microwave_kettle_light_slider-v0"
    paths["kitchen-mixed-v0"] = "kitchen/kitchen_microwave_kettle_bottomburner_light-v0"
    return {name: f"{path}.hdf5" for name, path in paths.items()}


def _checksums() -> dict[str, str]:
    """Returns the checksums from TFDS's checksums.tsv. The host uses plain HTTP, so a file can change in transit."""
    lines = Path(__file__).with_name("d4rl.sha256").read_text().splitlines()
    return {name: checksum for checksum, name in map(str.split, lines)}


def read_named(name: str, reading: Reading) -> Dataset:
    paths = _paths()
    name = name.lower()
    if name.startswith(("minigrid", "carla")):
        raise InputError(f"d4rl:{name}: its observations are images, which are not supported yet")
    if name not in paths:
        raise InputError(f"D4RL has no dataset {name!r}. {suggestion(name, paths)}")
    mirror = reading.mirror or os.environ.get("JAXRL_OFFLINE_D4RL_MIRROR")
    file_name = paths[name].rpartition("/")[2]
    url = f"{mirror.rstrip('/')}/{file_name}" if mirror else f"{_HOST}/{paths[name]}"
    own_folder = Path(os.environ.get("D4RL_DATASET_DIR", "~/.d4rl/datasets"))
    checksum = None if mirror else _checksums().get(file_name)
    data = cached("d4rl", url, own_folder, lambda path: d4rl.read_hdf5(path, reading), checksum)
    if task := tasks.find(f"d4rl:{name}"):
        return dataclasses.replace(data, source=f"d4rl:{name}", env=task.name)
    note = f"There is no simulator for {name} here, so it cannot be scored."
    return dataclasses.replace(data, source=f"d4rl:{name}", env=None, notes=(note, *data.notes))


def cached(
    benchmark: str, url: str, own_folder: Path, read: Callable[[Path], Dataset], checksum: str | None = None
) -> Dataset:
    """Returns the file from the benchmark package's own folder, or from our cache, or else downloads it."""
    import pooch

    file_name = url.rpartition("/")[2]
    folder = files.cache_folder() / benchmark
    if data := _if_whole(own_folder.expanduser() / file_name, read) or _if_whole(folder / file_name, read):
        return data
    folder.mkdir(parents=True, exist_ok=True)

    def download_and_check(url: str, temporary: str, _: Any) -> None:
        with _Bar(file_name) as bar:
            pooch.HTTPDownloader(progressbar=bar, chunk_size=2**18, timeout=_TIMEOUT_SECONDS)(url, temporary, None)
        # Even with no checksum, opening the file catches a cut transfer and an error page alike.
        _check(Path(temporary), file_name)

    # A job that waited here finds the file that another has downloaded meanwhile.
    with filelock.FileLock(folder / f".{file_name}.lock"):
        if data := _if_whole(folder / file_name, read):
            return data
        (folder / file_name).unlink(missing_ok=True)
        store = pooch.Pooch(folder, "", registry={file_name: checksum}, urls={file_name: url}, retry_if_failed=_RETRIES)
        try:
            path = Path(store.fetch(file_name, downloader=download_and_check))
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno:  # the disk's fault, not the network's
                raise
            reason = "what arrived is not a whole dataset" if isinstance(error, InputError) else first_line(error)
            raise InputError(f"Cannot download {url}: {reason}. Try --mirror, or put the file in {folder}") from None
    return read(path)


class _Bar(contextlib.ExitStack):
    """The progress bar as pooch calls it. It sets `total` once the server has answered, to 0 if the size is unknown."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self._label = label
        self.total = self._done = 0

    def update(self, size: int) -> None:
        total = self.total // 1024
        if step := min(size // 1024, total - self._done):
            if not self._done:
                self._advance = self.enter_context(progress_bar(self._label, 0, total, True, "KiB"))
            self._done += step
            self._advance(step)

    def reset(self) -> None:
        """Does nothing. Pooch resets a bar only to fill it, which `update` does from any point."""


def _check(path: Path, file_name: str) -> None:
    if file_name.endswith(".npz"):
        npz.read(path, [])
    else:
        d4rl.read_hdf5(path)


def _if_whole(path: Path, read: Callable[[Path], Dataset]) -> Dataset | None:
    try:
        return read(path) if path.exists() else None
    except d4rl.DamagedFile as error:
        _log.warning(f"{error}. Passing over it.")
        return None
