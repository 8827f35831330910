"""FlowAttune's way of making many matrices out of a few."""

import numpy as np

_CHANGE = 0.1


def with_mixtures(originals: np.ndarray, count: int, *, seed: int = 0) -> np.ndarray:
    """[count, nodes, nodes] The originals and new matrices, in a random order.

    Half of the new ones change each demand of an original by up to 10%. The others are convex
    mixes of two originals.
    """
    random = np.random.default_rng(seed)
    series = np.empty((count, *originals.shape[1:]), np.float32)
    for number, time in enumerate(random.permutation(count)):
        first, second = originals[random.integers(len(originals), size=2)]
        if number < len(originals):
            series[time] = originals[number]
        elif number % 2:
            series[time] = first * random.uniform(1 - _CHANGE, 1 + _CHANGE, first.shape)
        else:
            series[time] = first + random.random() * (second - first)
    return series
