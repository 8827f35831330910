"""Forecasts of the next matrix from those before it, each pair on its own."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from harp_jax import spilling
from harp_jax.errors import InputError
from harp_jax.options import PREDICTORS, check_choice

_WINDOW = 12
# Exponential smoothing has no window, but float32 cannot tell what lies further back.
LONGEST_MEMORY = 24


def forecast(past: ArrayLike, predictor: str) -> np.ndarray:
    """[time, ...] -> [...] The demands of the interval that follows, never negative.

    Args:
        past: One or more matrices, oldest first.
        predictor: `movavg` is the mean of the last 12, and `linreg` extends the least-squares line
            through them. `expsmooth` gives each matrix half the weight of the next.
    """
    check_choice("predictor", predictor, PREDICTORS)
    past = np.asarray(past)
    if not past.ndim or not len(past):
        raise InputError("a forecast needs at least one earlier matrix")
    weights = _WEIGHTS[predictor](len(past))
    return np.maximum(np.tensordot(weights, past[-len(weights) :], 1), 0)


def forecasts(series: np.ndarray, times: Sequence[int], predictor: str) -> np.ndarray:
    """The forecast of each of these matrices of a series, from the matrices before it alone."""
    return spilling.concatenated(forecast(series[:time], predictor)[None] for time in times)


def windows(times: ArrayLike, length: int) -> np.ndarray:
    """[times, length] The times before each, oldest first. Time 0 stands in for any before it."""
    return np.maximum(np.asarray(times)[:, None] + np.arange(-length, 0), 0)


def _moving_average(count: int) -> np.ndarray:
    count = min(count, _WINDOW)
    return np.full(count, 1 / count)


def _exponential(count: int) -> np.ndarray:
    weights = 0.5 ** np.arange(min(count, LONGEST_MEMORY), 0, -1)
    weights[0] *= 2  # Smoothing starts from the oldest matrix itself.
    return weights


def _linear(count: int) -> np.ndarray:
    mean = _moving_average(count)
    times = np.arange(len(mean)) - (len(mean) - 1) / 2
    return mean + times * (times[-1] + 1) / (times @ times or 1)


_WEIGHTS: dict[str, Callable[[int], np.ndarray]] = {
    "movavg": _moving_average,
    "expsmooth": _exponential,
    "linreg": _linear,
}
