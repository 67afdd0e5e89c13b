"""Simulators, rollouts and scores."""

from jaxrl_offline.envs.collection import collect
from jaxrl_offline.envs.rollouts import Evaluation, evaluate
from jaxrl_offline.envs.scores import normalized_score
from jaxrl_offline.envs.simulators import make_env
from jaxrl_offline.envs.video import record_video
from jaxrl_offline.tasks import Task
from jaxrl_offline.tasks import require as task

__all__ = ["Evaluation", "Task", "collect", "evaluate", "make_env", "normalized_score", "record_video", "task"]
