"""The order in which a sample takes the rows of a grid."""

import math
from collections.abc import Sequence


def sample_order(shape: Sequence[int]) -> list[int]:
    """The rows of a grid, in an order whose start has as many of each axis's values as it can hold.
    It is empty if there is only one axis."""
    if len(shape) < 2 or not all(shape):
        return []
    order = [0]
    for length, stride in sorted((length, math.prod(shape[axis + 1 :])) for axis, length in enumerate(shape)):
        # Step through this axis and all the shorter ones together, starting them one further on at each pass.
        order = [
            place * stride + order[(place + start) % len(order)]
            for start in range(len(order))
            for place in range(length)
        ]
    return order


def sample_places(shape: Sequence[int]) -> list[int]:
    """For each row of a grid, its place in `sample_order`."""
    order = sample_order(shape)
    return sorted(range(len(order)), key=order.__getitem__)
