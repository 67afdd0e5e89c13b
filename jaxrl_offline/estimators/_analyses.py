"""The two analyses of `ope` that this package exports beside its formulas."""

from jaxrl_offline.ope import analyze_bandit as analyze_bandit
from jaxrl_offline.ope import rank_policies as rank_policies
