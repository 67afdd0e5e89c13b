"""Goal-conditioned behaviour cloning (Lynch et al. 2019; Ghosh et al. 2021), with OGBench's settings.

An action is cloned as the way to whatever its episode reached later.
"""

from typing import NamedTuple, Unpack

from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents.interface import Agent, Metrics, Replay, Spec
from jaxrl_offline.agents.shared import goals, images
from jaxrl_offline.agents.shared.parts import Changes, Parts
from jaxrl_offline.data.goals import GoalBatch, hindsight

__all__ = ["Config", "make"]


@struct.dataclass
class Config(goals.Settings):
    """Goal-conditioned behaviour cloning."""


class State(NamedTuple):
    actor: nn.Learner


@images.encoded_by("actor")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    parts = Parts(config, spec, changes)
    size = spec.observation_size
    actor = images.with_encoder(
        spec, goals.actor(size, size, spec.action_size, parts.only_layers("actor"), spec.discrete)
    )
    learners = parts.learners({"actor": actor})

    def init(key: Array) -> State:
        return State(learners.create("actor", actor.init(key)))

    def sampler(key: Array, replay: Replay) -> GoalBatch:
        return hindsight(key, replay, config.batch_size, 0.0, actor_anywhere=config.actor_random_goals)

    def update(key: Array, state: State, drawn: GoalBatch) -> tuple[State, Metrics]:
        batch = drawn.transition

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            loss = -actor(params, batch.observation, drawn.actor_goal, key=key).log_prob(batch.action).mean()
            return loss, {"actor/loss": loss}

        new_actor, metrics = learners.at(key, state, drawn).minimize("actor", actor_loss, config.actor_lr)
        return State(new_actor), metrics

    return goals.agent(spec, init, update, lambda state, *seen: actor(state.actor.params, *seen), sampler=sampler)
