"""From a log to a better policy, or to the advice to keep the present one."""

from jaxrl_offline.improvement.choosing import Candidate
from jaxrl_offline.improvement.pipeline import Settings, improve
from jaxrl_offline.improvement.result import Improvement

__all__ = ["Candidate", "Improvement", "Settings", "improve"]
