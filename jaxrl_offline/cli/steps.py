"""The flag --step, which chooses among the policies that a run has kept."""

from jaxrl_offline.errors import InputError
from jaxrl_offline.ope.policy.candidates import Steps


def parse(words: tuple[str, ...]) -> Steps:
    if [word.lower() for word in words] == ["all"]:
        return "all"
    try:
        return [int(word) for word in words] or None
    except ValueError:
        raise InputError(f"--step takes whole numbers or all, not {' '.join(words)!r}") from None
