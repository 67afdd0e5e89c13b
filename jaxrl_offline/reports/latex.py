"""A table as LaTeX, with booktabs' rules and its numbers aligned. Text stays text, whatever characters it has."""

import re
import unicodedata
from collections.abc import Collection, Sequence

_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return f"$\\{name.title() if letter.isupper() else name}$"


_ESCAPES = {x: f"\\{x}" for x in "&%$#_{}"} | {x: f"{{{x}}}" for x in "[]*"} | {x: _greek(x) for x in _GREEK}
_ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
_ESCAPES |= {"†": r"\dag{}", "\N{MINUS SIGN}": "$-$"}
_SYMBOLS = {"ϵ": "epsilon", "ϕ": "phi", "ϑ": "vartheta", "\N{SCRIPT SMALL L}": "ell", "∞": "infty", "→": "to"}
_SYMBOLS |= {"≥": "geq", "≤": "leq", "≠": "neq", "≈": "approx", "\N{MULTIPLICATION SIGN}": "times", "√": "surd"}
_ESCAPES |= {x: f"$\\{name}$" for x, name in _SYMBOLS.items()}
_ESCAPES |= {x: f"$_{digit}$" for digit, x in enumerate("₀₁₂₃₄₅₆₇₈₉")}
_ESCAPES |= {x: f"$^{digit}$" for digit, x in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}

# A number, and then perhaps a spread, a count of seeds or a footnote's mark.
_FIGURE = re.compile(r"(-?\d[\d,]*(?:\.\d+)?|(?=\(\d)|$)((?: ±| ?\(\d|[*†]).*|)")
_INTERVAL = re.compile(r"\[-?[\d.]+, -?[\d.]+\]")


def table(
    lines: Sequence[Sequence[str]], notes: Sequence[str], bold: Collection[tuple[int, int]], rules: Collection[int]
) -> str:
    """`lines` begin with the header. `bold` and `rules` count rows from the one after it."""
    specs, columns = [], []
    for place, (title, *cells) in enumerate(zip(*lines, strict=True)):
        spec, typeset = _column(title, cells, {row for row, column in bold if column == place}, is_first=place == 0)
        specs.append(spec)
        columns.append(typeset)
    header, *rows = (" & ".join(cells) + r" \\" for cells in zip(*columns, strict=True))
    body = ["\\midrule\n" * (place in rules) + row for place, row in enumerate(rows)]
    tabular = [rf"\begin{{tabular}}{{{''.join(specs)}}}", r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*tabular, r"\end{tabular}", *(rf"\par{{\footnotesize {escaped(x)}\par}}" for x in notes)])


def escaped(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(str.maketrans(_ESCAPES)))


def _column(title: str, cells: Sequence[str], bold: Collection[int], is_first: bool) -> tuple[str, list[str]]:
    """Returns the column's specification and its cells. What follows a number gets a column of its own."""
    intervals = {row: _with_minus(cell) for row, cell in enumerate(cells) if _INTERVAL.fullmatch(cell)}
    matches = (_FIGURE.fullmatch("" if row in intervals else cell) for row, cell in enumerate(cells))
    figures = [found.groups() for found in matches if found]
    if is_first or len(figures) < len(cells):
        return "l", [escaped(title), *(_in_bold(escaped(x), row in bold) for row, x in enumerate(cells))]
    numbers = [_in_bold(_with_minus(number), row in bold) for row, (number, _) in enumerate(figures)]
    if not any(rest for _, rest in figures):
        return "r", [escaped(title), *(intervals.get(row, number) for row, number in enumerate(numbers))]

    widths = [len(found[1]) if (found := re.match(r" ± ([\d.]+)", rest)) else 0 for _, rest in figures]
    typeset = [_across_both(escaped(title))]
    for row, (number, (_, rest), width) in enumerate(zip(numbers, figures, widths, strict=True)):
        padded = _with_minus(rest).replace(r"$\pm$ ", r"$\pm$~" + r"\phantom{0}" * (max(widths) - width), 1)
        typeset.append(_across_both(intervals[row]) if row in intervals else f"{number}&{re.sub('^ ', '~', padded)}")
    return "r@{}l", typeset


def _across_both(text: str) -> str:
    return rf"\multicolumn{{2}}{{c}}{{{text}}}"


def _with_minus(figures: str) -> str:
    return escaped(re.sub(r"-(?=\d)", "\N{MINUS SIGN}", figures))


def _in_bold(text: str, is_bold: bool) -> str:
    return rf"\textbf{{{text}}}" if is_bold else text
