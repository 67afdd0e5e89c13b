"""The names from lower layers that this package exports beside its own."""

from jaxrl_offline.ope.policy.candidates import candidates as candidates
from jaxrl_offline.runs.folder import Result as Result
from jaxrl_offline.runs.folder import RunFolder as RunFolder
from jaxrl_offline.runs.options import Options as Options
