from .bandit.analysis import BanditAnalysis, analyze_bandit
from .bandit.effects import EffectAnalysis, analyze_effects
from .bandit.mean import MeanAnalysis, analyze_mean
from .policy.comparing import Ranking
from .policy.judge import judge_policies
from .policy.ranking import rank_policies
from .verdict import Verdict

__all__ = [
    "BanditAnalysis",
    "EffectAnalysis",
    "MeanAnalysis",
    "Ranking",
    "Verdict",
    "analyze_bandit",
    "analyze_effects",
    "analyze_mean",
    "judge_policies",
    "rank_policies",
]
