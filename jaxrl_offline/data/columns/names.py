"""Names: when two spellings mean the same column, action or category, and what a dataset is called."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

SCHEMES = ("d4rl", "ogbench", "tfds", "minari")
ARRAY_FILES = (".hdf5", ".h5", ".npz")
TABLES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".xlsx", ".json", ".jsonl", ".ndjson")

_WHOLE = re.compile(r"(?!0\d+$)([-+]?\d{1,100})([.,]0*)?")
_FRACTION = re.compile(r"[-+]?\d{0,100}[.,]\d+(e[-+]?\d\d?)?", re.IGNORECASE)
_SEPARATOR = re.compile(r"(?:[\s_]|-(?!\d)|(?<=[^\s_])-)+")  # but not the minus in target_-5
_COMMENT_MARK = re.compile(r"^#\s*(?=\w)")  # NumPy writes one before the header
_CODE = re.compile(r"[a-z][A-Z]|[A-Z]{2}[a-z]|[A-Za-z]\d+[A-Za-z]")


def normal_name(name: Any) -> str:
    text = unicodedata.normalize("NFKC", str(name)).strip().lower()
    return _SEPARATOR.sub("_", _COMMENT_MARK.sub("", text))


def natural_order(name: str) -> list[Any]:
    """A sort key that puts obs_10 after obs_9."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,100})", name))]


def number_label(text: str) -> str | None:
    """Returns one spelling for 7, 7.0 and 7,00, or None for text that is not a number, such as the code 007."""
    if whole := _WHOLE.fullmatch(text):
        return str(int(whole[1]))
    if _FRACTION.fullmatch(text):
        return str(float(text.replace(",", ".")) + 0.0).removesuffix(".0")
    return None


def label(text: str) -> str:
    """Returns the canonical spelling of a number or a word. A code such as aB3x keeps its case."""
    text = text.strip().strip("\0\u200b\ufeff")
    if number := number_label(text.replace("\u2212", "-")):
        return number
    text = re.sub(r"(?<=[^\W\d]{2})\.$", "", unicodedata.normalize("NFKC", text))
    if _CODE.search(text):
        return text
    word = re.sub(r"(?<=\w)[\s_-]+(?=\w)", "_", text.lower())
    return {"true": "1", "false": "0"}.get(word, word)


def without_zeros(name: str) -> str:
    """Strips leading zeros, so that the code 007 matches the 7 that earlier runs stored for it."""
    return re.sub(r"^0+(?=\d+$)", "", name)


def label_order(name: str) -> tuple[bool, float, list[Any], str]:
    """A sort key for labels: numbers by their values, and then words."""
    number = number_label(name)
    return number is None, float(number or 0), natural_order(name), name


def is_fraction(text: str) -> bool:
    return "." in (number_label(text) or "")


def listed(names: Any) -> str:
    names = list(map(str, names))
    return ", ".join(names) if len(names) <= 8 else f"{', '.join(names[:6])} ... {names[-1]} ({len(names):,} in all)"


def short_name(source: str) -> str:
    """Returns a dataset's short name, such as hopper-medium-v2 for a file of that name. Transforms stay in the name."""
    if derived := re.fullmatch(r"(.+?)( \[[^/]*\])", source):
        return short_name(derived[1]) + derived[2]
    scheme, _, name = source.partition(":")
    if name and scheme in SCHEMES:
        return name.replace("/", "-")
    path = Path(Path(source).name.removesuffix(".gz").strip(".") or "data")
    return path.stem if path.suffix.lower() in (*ARRAY_FILES, *TABLES) else path.name


def place_of(text: Any, labels: Sequence[str]) -> int | None:
    """Returns the index of the label that a user typed, in any spelling, or None."""
    known = list(map(label, labels))
    typed = label(str(text))
    for matches in ([x == typed for x in known], [normal_name(x) == normal_name(text) for x in labels]):
        if sum(matches) == 1:
            return matches.index(True)
    return None
