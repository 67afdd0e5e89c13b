from .bandit.analysis import BanditAnalysis, analyze_bandit
from .policy.judge import judge_policies
from .policy.ranking import Ranking, rank_policies
from .verdict import Verdict

__all__ = ["BanditAnalysis", "Ranking", "Verdict", "analyze_bandit", "judge_policies", "rank_policies"]
