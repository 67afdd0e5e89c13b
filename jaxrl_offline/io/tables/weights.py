"""The column that says how many rows of the whole log each row of a sample stands for."""

import numpy as np

from jaxrl_offline.errors import InputError
from jaxrl_offline.io.tables.cells import UserTable


def read_weights(table: UserTable, name: str) -> np.ndarray:
    weight = table.numbers(name)
    table.refuse(weight <= 0, table.text(name), name, "is not a weight: weights are above 0")
    if weight.min() < weight.max() <= 1:
        raise InputError(
            f"{table.source}: column {name} is at most 1, so it could hold the chances of being kept. "
            "--weight takes 1 over those. If these are weights, divide them by the least"
        )
    return weight
