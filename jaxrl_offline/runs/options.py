"""The settings of a run that do not belong to its agent."""

import dataclasses
from typing import Literal

from jaxrl_offline import settings
from jaxrl_offline.data.checks.limits import MAX_EPISODES
from jaxrl_offline.errors import InputError, require_extra
from jaxrl_offline.settings import static

_MOST_STEPS = 2_000_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recording:
    """Logging, evaluation, saving and stacking, none of which changes what is learned."""

    log_every: int = static(1000, at_least=1)
    """Steps between rows of metrics, each the mean since the last."""
    eval_every: int | None = static(None, at_least=1)
    """Steps between evaluations. Unset: a twentieth of the run, and at least 10,000. The end is always evaluated."""
    eval_episodes: int = static(10, at_least=1, at_most=MAX_EPISODES)
    """Episodes in each evaluation."""
    checkpoint_every: int | None = static(None, at_least=1)
    """Steps between checkpoints. Unset: once a minute."""
    keep_every: int | None = static(None, at_least=1)
    """Also keep the policy of every Nth step, for --step in evaluate, export and ope policy."""
    stack: int | None = static(None, at_least=1)
    """Runs under one vmap on each device. Unset: as many as fit on a GPU or TPU, and one on a CPU."""
    data_parallel: bool = False
    """Split each batch over all devices, and train one run at a time. It pays for large networks and images."""
    tensorboard: bool = False
    """Also write each run's metrics for TensorBoard, into its folder."""
    wandb: str | None = None
    """Also send the metrics to this Weights & Biases project."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """The options that change the data before training sees them."""

    reward_scale: float | None = static(None, above=0)
    """Multiplies the rewards for training, before --reward-shift. Reported returns stay in the data's units. Unset: 1,
    but rewards that differ by under 0.1 or over 30 are brought to differ by 1, unless they are shifted.
    """
    reward_shift: float = static(0.0)
    """Added to every reward after scaling. AntMaze papers use -1."""
    standardize: bool = True
    """Give each observation value mean 0 and standard deviation 1 over the training data."""
    std_offset: float = static(0.0, at_least=0)
    """Added to each standard deviation before dividing by it. TD3+BC's authors and CORL add 0.001."""
    best_share: float = static(1.0, above=0, at_most=1)
    """Train on this share of the episodes, those with the highest returns."""
    last_rows: Literal["drop", "keep", "end"] | None = None
    """What to do with rows that were cut off with no successor: drop them, keep each as its own successor, or end the
    episode there. Unset: end if they hold most of the reward, else keep if they are over 2% of the rows, else drop.
    """
    mix: tuple[float, ...] = static((), at_least=0)
    """The share of each batch that comes from each log of --data, such as 0.75 0.25."""
    frame_stack: int = static(1, at_least=1, at_most=100)
    """The agent sees this many of its episode's latest observations. The first one stands in for those before it."""
    encoder: Literal["nature", "impala", "drq", "minatar"] | None = static(None)
    """The network for images. Unset: nature, but minatar for images with a side under 36."""
    augment: bool = False
    """Shift the images of each batch at random, by up to a 21st of their side."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FineTuning:
    """The options for online fine-tuning, during --online-steps."""

    offline_share: float = static(0.5, at_least=0, at_most=1)
    """Share of each batch that comes from the log during --online-steps. The rest is what the run has gathered."""
    updates_per_step: int = static(1, at_least=1, at_most=1000)
    """Gradient steps after each of --online-steps."""
    explore_noise: float = static(0.1, at_least=0, at_most=1)
    """Exploration during --online-steps, for a deterministic policy: the standard deviation of the action noise, as a
    share of half the action range, or the probability of a uniform discrete action.
    """


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sweepable(FineTuning, Preprocessing):
    """The options that a sweep can vary like an agent's settings."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Sweepable, Recording):
    """A run's options: its length, seeds, data, evaluation and saving."""

    env: str | None = None
    """Simulator to evaluate in: a Gymnasium id, a task such as d4rl:hopper or ogbench:NAME, or none. Unset: the
    one that the data name, if any. In Python, also a function that makes an environment."""
    steps: int = static(1_000_000, at_least=0, at_most=_MOST_STEPS)
    """Gradient steps on the log alone. A larger number extends a finished run."""
    online_steps: int = static(0, at_least=0)
    """Steps of fine-tuning in the simulator, after --steps. A larger number extends a run."""
    seeds: tuple[int, ...] = static((0,), at_least=0, below=2**32)
    """Random seeds, with one run for each."""
    action_low: tuple[float, ...] | None = None
    """Lower action bounds, one or one for each dimension. Unset: from the simulator, else from the data."""
    action_high: tuple[float, ...] | None = None
    """Upper action bounds, given like --action-low."""
    num_actions: int | None = static(None, at_least=1)
    """Number of actions, which declares them discrete. Unset: from the simulator, else from the data."""
    bfloat16: bool = False
    """Train with the products between hidden layers in bfloat16, which is faster where the hardware has it."""

    matmul_precision: Literal["default", "high", "highest"] | None = None
    """Precision of float32 products on a GPU or TPU. Unset: what a resumed run had, or else JAX's current setting."""
    holdout: float = static(0.0, at_least=0, below=1)
    """Keep this share of the episodes out of training, for ope policy. With --cluster, whole clusters are kept."""
    holdout_by: Literal["random", "time"] = "random"
    """How held-out episodes are chosen: at random, or by time, which takes those that began last."""
    holdout_seed: int = static(0, at_least=0)
    """Seed of the random choice of held-out episodes, which all seeds and agents share."""
    rows_in_memory: int | None = static(None, at_least=1)
    """Hold only about this many rows on the device, and take other episodes as training goes on. Unset: all of them if
    they fit, and else 128 MB or 256 episodes, up to a million rows.
    """
    init_from: str | None = None
    """Start from this run's weights and normalisers. Given a folder of seeds, each seed starts from its own."""

    @property
    def total_steps(self) -> int:
        """The total number of gradient steps, offline and online."""
        return self.steps + self.online_steps * self.updates_per_step

    def check(self) -> None:
        settings.check(self)
        if not self.total_steps:
            raise InputError("--steps must be at least 1, not 0, unless there are --online-steps")
        if self.total_steps > _MOST_STEPS:
            raise InputError(
                f"--online-steps brings the run to {self.total_steps:,} gradient steps, past {_MOST_STEPS:,}"
            )
        for name, default in vars(FineTuning()).items():
            if not self.online_steps and getattr(self, name) != default:
                raise InputError(f"{settings.flag(name)} needs --online-steps")
        if self.data_parallel and (self.online_steps or (self.stack or 1) > 1):
            raise InputError(f"--data-parallel takes no {'--online-steps' if self.online_steps else '--stack'}")
        if self.holdout_by != "random" and not self.holdout:
            raise InputError("--holdout-by needs a --holdout, such as 0.2")
        if self.mix and not sum(self.mix):
            raise InputError("--mix needs a share above 0")
        if len(set(self.seeds)) < len(self.seeds):
            raise InputError("--seeds names a seed twice")
        for tracker in "tensorboard", "wandb":
            if getattr(self, tracker):
                require_extra(tracker, tracker, f"--{tracker}")


LEARNING_OPTIONS = (*vars(Sweepable()), "holdout", "holdout_by", "holdout_seed", "init_from")
"""The options that change what is learned, besides the agent's settings, the simulator and the action space."""
