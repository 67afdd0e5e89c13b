"""Numbers as people write them. A decimal mark is taken from the flag or proved by a cell, and never guessed."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Decimal = Literal["point", "comma"]

_WORDS = {"1": "true|yes|wahr|vrai", "0": "false|no|falsch|faux"}
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"


def matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy()


def marks_proved(text: pa.ChunkedArray) -> set[Decimal]:
    """Returns the decimal marks of those cells that can be read in only one way."""
    proved: set[Decimal] = set()
    marks: dict[Decimal, tuple[str, str]] = {"point": (r"\.", ","), "comma": (",", r"\.")}
    for mark, (own, other) in marks.items():
        not_three_decimals = rf"\d*{own}(\d{{1,2}}|\d{{4,}})"
        not_a_leading_group = rf"(0?|\d{{4,}}|\d{{1,3}}([{other}'\pZ]\d{{3}})+){own}\d+"
        with_exponent = rf"\d+{own}\d+e[+-]?\d+"
        several_groups = rf"\d{{1,3}}({other}\d{{3}}){{2,}}"
        number = "|".join([not_three_decimals, not_a_leading_group, with_exponent, several_groups])
        if matches(text, rf"^[+\-\x{{2212}}]?({number})\pZ*%?$").any():
            proved.add(mark)
    return proved


def could_be_thousands(text: pa.ChunkedArray, marks: str = ".,") -> np.ndarray:
    return matches(text, rf"^[+\-\x{{2212}}]?[1-9]\d{{0,2}}[{marks}]\d{{3}}\pZ*%?$")


def with_truth_as_digits(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replaces truth values with digits. Single letters count only if they are all T and F, or all Y and N."""
    letters = "".join(pc.unique(text.filter(pc.match_substring_regex(text, r"^\pL$"))).to_pylist())
    pair = next((pair for pair in ("tf", "yn") if set(letters) <= set(pair)), None)
    for i, (digit, words) in enumerate(_WORDS.items()):
        text = pc.replace_substring_regex(text, f"^({words}|{pair[i]})$" if pair else f"^({words})$", digit)
    return text


def parse(text: pa.ChunkedArray, mark: Decimal | None) -> np.ndarray:
    """Parses trimmed lower-case text, with NaN for non-numbers. Without a mark, point and comma are decimal."""
    percent = pc.ends_with(text, "%").to_numpy()
    text = pc.replace_substring_regex(pc.replace_substring(text, "\u2212", "-"), r"\pZ*%$", "")
    grouping, decimal = (".", ",") if mark == "comma" else (",", ".")
    grouped = rf"^[+-]?[1-9]\d{{0,2}}([{grouping}'\pZ]\d{{3}})+([{decimal}]\d*)?$"
    ungrouped = pc.replace_substring_regex(text, rf"[{grouping}'\pZ]", "")
    text = pc.if_else(pc.match_substring_regex(text, grouped), ungrouped, text)
    text = text if mark == "point" else pc.replace_substring(text, ",", ".")
    values = pc.if_else(pc.match_substring_regex(text, _PLAIN), text, None).cast(pa.float64()).to_numpy()
    return np.where(percent, values / 100, values)
