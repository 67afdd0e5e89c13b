"""Counts what a compiled XLA program launches, from its text."""

import collections
import re

# These only name memory that is already there.
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "add-dependency", "after-all"}
COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "collective-", "reduce-scatter")

_COMPUTATION = re.compile(r"^(ENTRY )?%?([\w.-]+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_OPERATION = re.compile(r"= .*?[})\]] ([a-z][a-z-]*)\(")


def outermost_loop(text):
    """A `Counter` of the kernels, matrix products, conditionals and collectives in one pass of the largest such loop.

    An inner loop counts once for each trip, or once if their number is unknown. A conditional counts as the mean of
    its branches, and as one conditional; so does an inner loop of unknown length, since both wait for the host.
    """
    computations = {"ENTRY" if entry else name: body.splitlines() for entry, name, body in _COMPUTATION.findall(text)}

    def called(line, attribute):
        return re.search(rf"{attribute}=%?([\w.-]+)", line)[1]

    def count(name, times=1):
        total = collections.Counter()
        for line in computations[name]:
            operation = _OPERATION.search(line)[1]
            if operation == "while":
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
                total.update(count(called(line, "body"), times * int(trips[1]) if trips else times))
                total["conditionals"] += 0 if trips else times
            elif operation == "conditional":
                branches = re.findall(r"[\w.-]+", re.search(r"branch_computations=\{(.*?)\}", line)[1])
                for branch in branches:
                    total.update(count(branch, times / len(branches)))
                total["conditionals"] += times
            elif operation == "call":
                total.update(count(called(line, "to_apply"), times))
            elif operation not in FREE:
                inside = "\n".join(computations[called(line, "calls")]) if operation == "fusion" else line
                total["kernels"] += times
                total["products"] += times * bool(re.search(r' dot\(|custom_call_target="__cublas', inside))
                total["collectives"] += times * (operation.startswith(COLLECTIVES) and not operation.endswith("-done"))
        return total

    loops = [count(called(line, "body")) for line in computations["ENTRY"] if " while(" in line]
    return max(loops, key=lambda total: total["kernels"])
