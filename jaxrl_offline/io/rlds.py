"""RLDS episodes (Ramos et al. 2021), read through tensorflow-datasets.

An episode's last step is padding: it holds the final observation and the terminal flag, but no action or reward.
"""

import contextlib
import dataclasses
import importlib.util
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline import tasks
from jaxrl_offline.data import checks, frames
from jaxrl_offline.data.checks.limits import check_piece_fits
from jaxrl_offline.data.columns import layout
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.steps import features_in, images_in
from jaxrl_offline.errors import InputError, first_line, require_extra, suggestion
from jaxrl_offline.io import episodes
from jaxrl_offline.io.reading import Reading

_FIELDS = ("observation", "action", "reward", "is_terminal")
_TFDS_FEATURES = "tensorflow_datasets.core.features."
_ALSO_NEEDED = {"rlu_": "apache_beam", "locomotion": "envlogger"}


def read_folder(path: Path, reading: Reading, most: float) -> Iterator[Dataset]:
    import tensorflow_datasets as tfds

    with _as_input_error(str(path)):
        _refuse_imports(path)
        yield from _read(tfds.builder_from_directory(path), reading, str(path), most)


def read_named(name: str, reading: Reading, most: float) -> Iterator[Dataset]:
    """Reads a dataset from TFDS_DATA_DIR or ~/tensorflow_datasets, and prepares it there first if it is absent."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.read_only_builder import _find_builder_dir

    source = f"tfds:{name}"
    with _as_input_error(source):
        # TFDS's public ways to find the folder also import what its files name, and a builder class TensorFlow.
        with tfds.core.utils.error_utils.record_error_context():
            folder = _find_builder_dir(name)
        if folder is not None:
            _refuse_imports(Path(folder))
        builder = _prepare(name, reading, source) if folder is None else tfds.builder_from_directory(folder)
        yield from _read(builder, reading, source, most)


def _refuse_imports(folder: Path) -> None:
    """Refuses a features.json that names foreign classes, since TFDS imports the module of each."""

    def check(node: dict[str, Any]) -> dict[str, Any]:
        for key in node.keys() & {"pythonClassName", "python_class_name", "type"}:
            if isinstance(name := node[key], str) and "." in name and not name.startswith(_TFDS_FEATURES):
                raise InputError(f"{folder / 'features.json'} names the class {name}, and is not allowed to import it")
        # Older files nest their features as JSON in a string.
        if isinstance(nested := node.get("json"), str):
            json.loads(nested, object_hook=check)
        return node

    json.loads((folder / "features.json").read_bytes(), object_hook=check)


def _prepare(name: str, reading: Reading, source: str) -> Any:
    import tensorflow_datasets as tfds

    known = tfds.list_builders(with_community_datasets=False)
    family = re.split("[/:]", name)[0]
    if family not in known:
        hint = suggestion(family, [x for x in known if x.startswith("d4rl")])
        raise InputError(f"{source}: there is no such dataset. {hint}")
    _tensorflow(f"Preparing {source}")
    builder = tfds.builder(name)
    _step_features(builder, reading, source)
    for prefix, module in _ALSO_NEEDED.items():
        if family.startswith(prefix) and importlib.util.find_spec(module) is None:
            raise InputError(f"Preparing {source} also needs {module}: pip install {module}")
    builder.download_and_prepare(file_format="array_record" if sys.platform == "linux" else "tfrecord")
    return builder


@contextlib.contextmanager
def _as_input_error(source: str) -> Iterator[None]:
    """Turns the various errors of TFDS, TensorFlow and protobuf into an `InputError`, and diverts what TFDS prints."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{source}: cannot be read as RLDS: {first_line(error)}") from None


def _tensorflow(purpose: str) -> Any:
    require_extra("tensorflow", "tf", purpose)
    tf = importlib.import_module("tensorflow")
    # TensorFlow would claim the GPU's memory before JAX could. Once it has started, that is the user's own doing.
    with contextlib.suppress(RuntimeError):
        tf.config.set_visible_devices([], "GPU")
    return tf


def _step_features(builder: Any, reading: Reading, source: str) -> dict[str, Any]:
    """Returns the features to read. Unusable ones are refused before any data are read."""

    def plain(feature: Any) -> Any:
        return {key: plain(part) for key, part in feature.items()} if hasattr(feature, "items") else feature

    features = builder.info.features
    steps = plain(features["steps"].feature) if "steps" in features else {}
    for name in _FIELDS:
        if name not in steps:
            raise InputError(f"{source}: not RLDS episodes: there is no steps/{name}")
    steps["observation"] = layout.select(steps["observation"], reading.observation_keys, source)
    return steps


def _records(builder: Any, split: str, source: str) -> Iterable[bytes]:
    import tensorflow_datasets as tfds

    if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
        return builder.as_data_source(split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
    paths = [str(path) for path in builder.info.splits[split].filepaths]
    return _tensorflow(f"{source}, being tfrecord,").data.TFRecordDataset(paths).as_numpy_iterator()


def _read(builder: Any, reading: Reading, source: str, most: float) -> Iterator[Dataset]:
    import tensorflow_datasets as tfds

    features = _step_features(builder, reading, source)
    splits = builder.info.splits
    split = reading.split or (next(iter(splits)) if len(splits) == 1 else "train")
    if split not in splits:
        raise InputError(f"{source}: there is no split {split!r}. {suggestion(split, splits)} Name it with --split")
    check_piece_fits(source, 2 * int(splits[split].num_bytes), most)
    # Decoding goes step by step in Python. Plain tensors need none, and then arrive as whole arrays.
    packed = any(
        x.get_serialized_info().np_dtype in (np.str_, object)
        for _, x in layout.parts({k: features[k] for k in _FIELDS})
    )
    decoders = None if packed else {"steps": tfds.decode.SkipDecoding()}
    from_d4rl = builder.name.startswith("d4rl_")

    def stored() -> Iterator[tuple[episodes.Episode, np.ndarray]]:
        """Yields each episode with the rewards that follow its last action."""
        count = 0
        for count, record in enumerate(_records(builder, split, source), 1):
            steps = builder.info.features.deserialize_example_np(record, decoders=decoders)["steps"]
            steps = _stacked(list(steps)) if packed else steps
            steps["observation"] = layout.select(steps["observation"], reading.observation_keys, source)
            episode = _episode(count - 1, steps, from_d4rl, f"{source}: episode {count - 1}")
            if len(episode.actions):
                yield episode, steps["reward"][len(episode.actions) :]
        if count != splits[split].num_examples:
            raise InputError(f"{source}: it declares {splits[split].num_examples} episodes, but its files hold {count}")

    for group in episodes.in_groups(stored(), lambda pair: pair[0].nbytes, most):
        yield _joined(builder, group, source)


def _joined(builder: Any, stored: Iterable[tuple[episodes.Episode, np.ndarray]], source: str) -> Dataset:
    found = []
    last_rewards = []
    later_steps = 0
    for episode, later in stored:
        found.append(episode)
        last_rewards.append(np.sum(later[:1]))
        later_steps += max(0, len(later) - 1)
    found, notes = _without_false_endings(found)
    found, on_rewards = _with_last_rewards(found, last_rewards, later_steps)
    notes += on_rewards
    if builder.name.startswith("rlu_atari"):  # its description says that they are clipped, but its converter does not
        found = [x._replace(rewards=np.clip(x.rewards, -1, 1)) for x in found]
        notes += ("Its rewards are clipped to [-1, 1].",)
    found.reverse()  # so that each episode can be let go once it is joined
    data = episodes.join((found.pop() for _ in range(len(found))), source, env=_task_of(builder))
    return dataclasses.replace(data, notes=notes)


def _stacked(steps: list[Any]) -> Any:
    if isinstance(steps[0], Mapping):
        return {key: _stacked([step[key] for step in steps]) for key in steps[0]}
    return np.array(steps)


def _task_of(builder: Any) -> str | None:
    if body := re.fullmatch(r"d4rl_(?:mujoco|adroit)_(\w+)", builder.name):
        task = tasks.find(f"d4rl:{body[1]}")
    elif builder.name == "d4rl_antmaze" and builder.builder_config:
        task = tasks.find(f"d4rl:antmaze-{builder.builder_config.name}")
    elif builder.name.startswith("rlu_atari") and builder.builder_config:
        task = tasks.find(f"atari:{builder.builder_config.name.partition('_run')[0]}")
    else:
        return None
    return task.name if task else None


def _episode(index: int, steps: Mapping[str, Any], from_d4rl: bool, source: str) -> episodes.Episode:
    """Reads an episode up to its first terminal observation. robomimic goes on, and flags every successful step."""
    action = checks.numeric(steps["action"], "action", source)
    terminal = np.ravel(steps["is_terminal"])
    length = int(terminal.argmax()) + 1 if terminal.any() else len(action)
    # Where D4RL has no successors, its builder leaves a cut-off episode unpadded.
    padded = not (from_d4rl and action[length - 1].any())
    rows = slice(length - padded)
    log_probs = steps.get("infos", {}).get("action_log_probs")
    fields = _first(steps["observation"], length), action[rows], steps["reward"][rows], bool(terminal.any()), padded
    return episodes.Episode(index, *fields, None if log_probs is None else log_probs[rows])


def _first(tree: Any, count: int) -> Any:
    return {key: _first(part, count) for key, part in tree.items()} if isinstance(tree, Mapping) else tree[:count]


def _with_last_rewards(
    found: list[episodes.Episode], last_rewards: list[float], later_steps: int
) -> tuple[list[episodes.Episode], tuple[str, ...]]:
    """Handles rewards on last steps. RLDS gives them no meaning, yet some writers put an episode's outcome there."""
    notes = [f"Left out {later_steps:,} steps that follow their episode's first terminal."] if later_steps else []
    if not (count := np.count_nonzero(last_rewards)):
        return found, tuple(notes)
    if any(np.any(episode.rewards) for episode in found):
        notes.append(f"{count:,} episodes have a reward on their last step, which has no action. It is left out.")
        return found, tuple(notes)
    notes.append("The only rewards are on the episodes' last steps, so each is given to the action before it.")
    pairs = zip(found, last_rewards, strict=True)
    return [x._replace(rewards=np.append(np.ravel(x.rewards)[1:], reward)) for x, reward in pairs], tuple(notes)


def _without_false_endings(found: list[episodes.Episode]) -> tuple[list[episodes.Episode], tuple[str, ...]]:
    """Removes final observations that are only padding.

    TFDS's D4RL builder pads every episode with the file's very last observation, and others pad with zeros. Such an
    ending is one that all episodes share, or is zero, yet at which no action was ever taken.
    """
    padded = [i for i, x in enumerate(found) if x.has_final_observation]
    rows = {i: _as_vectors(found[i]) for i in padded}
    endings = [flat[-1] for flat in rows.values()]
    shared = len(endings) > 1 and all(np.array_equal(ending, endings[0]) for ending in endings)
    false = [i for i, ending in zip(padded, endings, strict=True) if shared or not ending.any()]
    cut = sum(not found[i].terminated for i in false)
    if not cut or any((flat[:-1] == rows[false[0]][-1]).all(axis=1).any() for flat in rows.values()):
        return found, ()
    for i in false:
        found[i] = found[i]._replace(observations=_first(found[i].observations, -1), has_final_observation=False)
    return found, (f"{len(false):,} episodes end on padding, not a true observation, so {cut:,} lack a successor.",)


def _as_vectors(episode: episodes.Episode) -> np.ndarray:
    observations, _ = checks.observations(episode.observations, "observation", f"episode {episode.name}")
    return np.hstack([features_in(observations), *map(frames.projected, images_in(observations).values())])
