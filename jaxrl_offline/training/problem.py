"""What all runs on one dataset share: the spaces, the episodes to learn from, the scaler and the data on the device."""

import dataclasses
import functools
import logging
import math
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrl_offline import settings, tasks
from jaxrl_offline.agents import Replay, Spec, registry
from jaxrl_offline.agents.code_hash import code_hash
from jaxrl_offline.data import Dataset, Schema, frames, operations
from jaxrl_offline.data.checks import magnitudes
from jaxrl_offline.data.columns import matching
from jaxrl_offline.data.scaling import IGNORED, Scaler, mean_and_scale
from jaxrl_offline.data.shards import Shards, row_bytes
from jaxrl_offline.data.spaces import Space
from jaxrl_offline.data.steps import images_in
from jaxrl_offline.data.windows import Windows, default_rows, episode_sizes
from jaxrl_offline.envs import simulators
from jaxrl_offline.errors import InputError
from jaxrl_offline.nn import encoders
from jaxrl_offline.nn.separate import device_bytes, fits_device
from jaxrl_offline.runs.leakage.fingerprints import TrainingFingerprint
from jaxrl_offline.runs.options import Options
from jaxrl_offline.runs.record import DataRecord, RunRecord
from jaxrl_offline.runs.support import Support
from jaxrl_offline.runs.warm_start import WarmStart
from jaxrl_offline.training import last_rows, outliers, spaces
from jaxrl_offline.training.survey import Survey

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Problem:
    data: Dataset
    """The whole dataset, including any held-out episodes."""
    training_data: Dataset
    held_out: np.ndarray
    """Marks the episodes of `data` that are held out."""
    simulator: simulators.Simulator | None
    action_space: Space
    spec: Spec
    scaler: Scaler
    options: Options
    warm_start: WarmStart | None
    windows: Windows | None = None
    """Set if the device holds only some of the rows at a time."""
    survey: Survey | None = None
    """Set for a log that stays in its shards. `data` and `training_data` are then its sample."""

    @classmethod
    def create(cls, data: Dataset | Shards, options: Options, announce: bool = True) -> "Problem":
        if isinstance(data, Shards):
            return cls._of_shards(data, options, announce)
        problem = cls._of_dataset(data, options, announce)
        training = problem.training_data
        if not options.rows_in_memory and fits_device(len(training.usable) * row_bytes(training)):
            return problem
        return problem._in_windows(Shards.of(training), [episode_sizes(training)], training.episode_weights, announce)

    @classmethod
    def _of_shards(cls, shards: Shards, options: Options, announce: bool) -> "Problem":
        for name in "best_share", "holdout_by", "mix":
            if getattr(options, name) != getattr(Options, name):
                raise InputError(f"{shards.source} is read in shards, so it takes no {settings.flag(name)}")
        warm_start = WarmStart.of(options.init_from) if options.init_from else None
        if warm_start:
            shards = shards.mapped(lambda part: matching.in_schema(part, warm_start.record.schema, warm_start.name))
        found: list[Any] = []
        suspects: list[outliers.Outlier] = []

        def check(part: Dataset) -> None:
            found[:] = found or [spaces.simulator_for(part, options.env)]
            part, _, origin = spaces.with_spaces(part, found[0], options, warm_start)
            suspects.extend(_outliers_in(part, found[0], origin, options))

        survey = Survey.of(shards, options, check, announce)
        for outlier in suspects:
            if outlier.stands_out_in(survey.sample):
                raise outlier.error
        if options.holdout and announce:
            _log.info(f"Holding out {survey.held_out.sum():,} of {len(survey.held_out):,} episodes for ope policy.")
        use = options.last_rows or ("drop" if survey.sample.usable.all() else last_rows.use_for(survey.sample))
        sample = last_rows.used(survey.sample, use)
        problem = cls._of_dataset(sample, dataclasses.replace(options, holdout=0.0), announce, counts_rows=False)
        spec = dataclasses.replace(problem.spec, transitions=survey.transitions)
        problem = dataclasses.replace(problem, held_out=survey.held_out, spec=spec, options=options, survey=survey)
        space, states = problem.data.action_space, problem.data.states
        prepared = shards.mapped(lambda part: last_rows.used(part.in_spaces(space, states), use))
        return problem._in_windows(prepared, survey.sizes, survey.weights, announce)

    def _in_windows(
        self, shards: Shards, sizes: list[np.ndarray], weights: np.ndarray | None, announce: bool
    ) -> "Problem":
        rows = self.options.rows_in_memory or default_rows(shards, sizes, device_bytes())
        windows = Windows(shards, sizes, rows)
        if weights is not None:
            windows.check_weights(weights)
        if announce:
            _log.info(
                f"Holding about {windows.rows:,} rows at a time, of {self.spec.transitions:,}. See --rows-in-memory."
            )
        return dataclasses.replace(
            self, windows=windows, options=dataclasses.replace(self.options, rows_in_memory=rows)
        )

    @classmethod
    def _of_dataset(cls, data: Dataset, options: Options, announce: bool, counts_rows: bool = True) -> "Problem":
        _require_transitions(data)
        note: Callable[[str], None] = _log.info if announce else _log.debug
        for text in data.notes:
            note(text)
        warm_start = WarmStart.of(options.init_from) if options.init_from else None
        if warm_start:
            data = matching.in_schema(data, warm_start.record.schema, warm_start.name)
        simulator = spaces.simulator_for(data, options.env)
        if simulator is None and options.env is None:
            simulator = spaces.simulator_by_file_name(data, options)
        data, space, origin = spaces.with_spaces(data, simulator, options, warm_start)
        for outlier in _outliers_in(data, simulator, origin, options):
            raise outlier.error

        held_out, training_data = _episodes_to_learn_from(data, options, note if counts_rows else _log.debug)
        _check_mix(training_data, options.mix, note)
        scaler = Scaler.fit(training_data, space, options.standardize, options.std_offset)
        sizes = simulators.Interface.of_data(data)
        logged = training_data.logged_actions if origin == spaces.FROM_DATA else None
        if warm_start:
            scaler = warm_start.with_normalizers(scaler, sizes, data.source)
            logged = warm_start.logged_actions_for(training_data)
        if logged is not None:
            scaler = dataclasses.replace(scaler, logged_actions=logged, action_count=sizes.action_size)
        note(spaces.described(space, origin, logged, data.schema))
        if logged is None and announce:
            spaces.warn_of_unlogged(training_data, space)
        unit = _reward_unit(training_data, options, warm_start)
        if unit != 1:
            note(f"Training multiplies the rewards by {unit:.3g}, to undo their unit. See --reward-scale.")
        spec = Spec(
            observation=scaler.shapes(training_data, options.frame_stack),
            frames=options.frame_stack,
            action_size=sizes.action_size if logged is None else len(logged),
            discrete=sizes.discrete,
            transitions=len(training_data),
            steps=options.total_steps,
            longest_episode=int(training_data.episode_lengths.max()),
            reward_unit=unit,
            **_about_images(training_data, options, warm_start),
            **_about_rewards(training_data, options.reward_scale or unit, options.reward_shift),
        )
        for path, shape in spec.images.items():
            name = spec.encoder or encoders.default_for(shape)
            note(f"Encoding {path or 'the images'}, of shape {shape}, with --encoder {name}.")
        return cls(data, training_data, held_out, simulator, space, spec, scaler, options, warm_start)

    def for_agent(self, agent: registry.Definition, config: Any) -> "Problem":
        """Lets an agent with goals see the levels that only successors have, such as a patient's discharge."""
        is_ignored = self.scaler.observation_scale == IGNORED
        if self.warm_start or not is_ignored.any() or not agent.make(config, self.spec).needs_goal:
            return self
        steps = self.training_data.steps
        is_reached = steps.successors(self.training_data.usable).any(axis=0)
        scale = np.where(is_ignored & is_reached, 1, self.scaler.observation_scale)
        return dataclasses.replace(self, scaler=dataclasses.replace(self.scaler, observation_scale=scale))

    @functools.cached_property
    def replay(self) -> Replay:
        """The data on the device. They are put there on first use, so that planning a sweep claims no accelerator."""
        return jax.device_put(self.replay_on_host())

    def replay_on_host(self) -> Replay:
        return self.window_on_host(0, 0) if self.windows else self._replay_of(self.training_data)

    def window_on_host(self, seed: int, number: int) -> Replay:
        assert self.windows is not None
        _require_transitions(window := self.windows.read(seed, number))
        window = dataclasses.replace(window, steps=window.steps.uncopied())  # padding copies it anyway
        return self._replay_of(window).padded(self.windows.capacity, self.windows.episode_capacity)

    def _replay_of(self, data: Dataset) -> Replay:
        return Replay.on_host(data, self.scaler, *self.reward_transform, self.options.mix, self.options.frame_stack)

    @property
    def fingerprint(self) -> str:
        return self.survey.fingerprint if self.survey else self.data.fingerprint

    @property
    def reward_transform(self) -> tuple[float, float]:
        """The scale and the shift of the rewards that training sees."""
        return self.options.reward_scale or self.spec.reward_unit, self.options.reward_shift

    @functools.cached_property
    def training_fingerprint(self) -> TrainingFingerprint:
        started_from = self.warm_start.folders if self.warm_start else []
        if self.survey:
            return self.survey.seen.fingerprint(self.data, self.held_out, started_from)
        return TrainingFingerprint.of(self.data, self.held_out, started_from)

    @functools.cached_property
    def schema(self) -> Schema | None:
        schema = self.warm_start and self.warm_start.record.schema
        schema = schema or (self.data.schema and self.data.schema.with_fills(self.training_data.usable_features))
        return schema and schema.with_untrained(self.scaler.observation_scale == IGNORED)

    @functools.cached_property
    def support(self) -> Support:
        return Support.of(self.training_data, self.scaler)

    @functools.cached_property
    def env(self) -> str | None:
        """The simulator's name."""
        return None if self.simulator is None else simulators.name_of(self.simulator)

    @functools.cached_property
    def simulator_versions(self) -> dict[str, str]:
        return {} if self.simulator is None else simulators.versions_of(self.simulator)

    @property
    def reference_returns(self) -> tuple[float, float] | None:
        """The data's reference returns, unless the runs are evaluated in another simulator or with other arguments."""
        if self.env and tasks.is_benchmark(self.env):
            return None
        same = not self.data.env or simulators.are_the_same(self.data.env, self.env or "")
        return self.data.reference_returns if same else None

    def record_of(self, agent: registry.Definition, config: Any, seed: int = 0) -> RunRecord:
        """Returns the record of a run on this problem, without the machine's part."""
        data = self.data
        logged = self.scaler.logged_actions
        return RunRecord(
            agent=registry.name_of(agent),
            agent_hash=code_hash(agent),
            config=settings.to_json(settings.resolve(config, self.options.total_steps)),
            scheduled=tuple(field.name for field in settings.scheduled_fields(config)),
            options=self.options,
            env=self.env,
            seed=seed,
            spec=self.spec,
            action_space=self.action_space,
            states=data.states,
            layout=data.layout,
            schema=self.schema,
            logged_actions=None if logged is None else tuple(logged.tolist()),
            data=DataRecord(
                source=data.source,
                fingerprint=self.fingerprint,
                path=os.path.realpath(data.source) if os.path.exists(data.source) else None,
                reading=data.reading,
                regenerated=data.regenerated,
                masked=data.legal is not None and not data.legal.all(),
                return_mean=self.survey.return_mean if self.survey else float(data.episode_returns.mean()),
                logs=tuple(os.path.realpath(log) if os.path.exists(log) else log for log in data.logs),
            ),
            reference_returns=self.reference_returns,
            stock=registry.stock_of(agent),
        )

    def check_warm_start(self, agent: Any, config: Any) -> None:
        """Refuses weights that do not fit, before any folder is made."""
        for seed in self.options.seeds:
            if self.warm_start:
                self.warm_start.weights_for(agent, config, self.spec, seed)

    def value_range(self, discount: float) -> tuple[float, float]:
        """The least and greatest value that the rewards allow, as training sees them."""
        steps = self.training_data.steps
        scale, shift = self.reward_transform
        reward = scale * steps.reward + shift
        return dataclasses.replace(self.training_data, steps=steps.replace(reward=reward)).value_range(discount)


def _outliers_in(data: Dataset, simulator: Any, origin: str, options: Options) -> list[outliers.Outlier]:
    return [] if simulator else list(outliers.found_in(data, origin == spaces.FROM_RANGE, options.standardize))


def _reward_unit(data: Dataset, options: Options, warm_start: WarmStart | None) -> float:
    if options.reward_scale or options.reward_shift:
        return 1.0
    return warm_start.record.spec.reward_unit if warm_start else magnitudes.reward_unit(data.steps.reward)


def _episodes_to_learn_from(data: Dataset, options: Options, note: Callable[[str], None]) -> tuple[np.ndarray, Dataset]:
    held_out = np.zeros(len(data.episode_ends), bool)
    if options.holdout:
        held_out = operations.held_out(data, options.holdout, options.holdout_by, options.holdout_seed)
        unit = "rows" if data.is_one_step else "episodes"
        note(f"Holding out {held_out.sum():,} of {len(held_out):,} {unit} for ope policy.")
        data = operations.select_episodes(data, ~held_out, None)
    if options.best_share < 1:
        data = operations.best_episodes(data, options.best_share)
        note(f"Training on the best {len(data.episode_ends):,} episodes, from return {data.episode_returns.min():.4g}.")
    _require_transitions(data)
    if cut := len(data.usable) - len(data):
        use = options.last_rows or last_rows.use_for(data)
        note(last_rows.NOTES[use].format(cut))
        data = last_rows.used(data, use)
    return held_out, data


def _check_mix(data: Dataset, mix: tuple[float, ...], note: Callable[[str], None]) -> None:
    if mix and len(mix) != len(data.logs):
        raise InputError(f"--mix takes a share for each log of --data. It has {len(mix)} for {len(data.logs) or 1}")
    if data.episode_logs is None:
        return
    rows = np.bincount(data.episode_logs[data.episode_of_step[data.usable]], minlength=len(data.logs))
    shares = np.divide(mix, sum(mix)) if mix else rows / rows.sum()
    for log, count, share in zip(data.logs, rows, shares, strict=True):
        if share and not count:
            raise InputError(f"No episode of {log} is left to train on, so it cannot have its share of --mix")
        note(f"{share:.1%} of the batches' rows come from the {count:,} of {log}.")


def _require_transitions(data: Dataset) -> None:
    if not len(data):
        raise InputError(f"{data.source}: no row has a successor or is terminal, so there is nothing to learn from")


def _about_images(data: Dataset, options: Options, warm_start: WarmStart | None) -> dict[str, Any]:
    if not data.images:
        if options.encoder or options.augment:
            raise InputError(
                f"{data.source} has no images, so it takes no {'--encoder' if options.encoder else '--augment'}"
            )
        return {}
    if options.online_steps:
        data.require_vectors("--online-steps")
    logged = images_in(data.steps.observations).values()
    peaks = warm_start.record.spec.pixel_peaks if warm_start else tuple(map(frames.peak_of, logged))
    dark = any(peak == frames.WHITE and frames.has_dark(x) for peak, x in zip(peaks, logged, strict=True))
    return {"encoder": options.encoder, "augment": options.augment, "pixel_peaks": peaks, "has_dark_frames": dark}


def _about_rewards(data: Dataset, scale: float, shift: float) -> dict[str, Any]:
    """Returns the statistics of the rewards for the `Spec`, in the units of training."""
    returns = scale * data.episode_returns + shift * data.episode_lengths
    # Returns that differ by no more than the rounding of their float32 rewards have no range.
    rounding = 1e-6 * scale * np.add.reduceat(np.abs(data.steps.reward), data.episode_starts, dtype=np.float64).max()
    return {
        "return_range": float(np.ptp(returns)) if np.ptp(returns) > rounding else 0.0,
        "top_return": float(np.sort(returns)[-math.ceil(len(returns) / 10) :].mean()),
        "least_reward": scale * float(data.steps.reward.min()) + shift,
        "reward_deviation": float(mean_and_scale(scale * data.steps.reward)[1]),
    }
