"""Routes a series with each method, and with a reference that proves the optimum."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from harp_jax.errors import InputError
from harp_jax.options import REFERENCES, check_choice
from harp_jax.progress import progress_bar
from harp_jax.router import Router

REFERENCE_GAP = 1e-4


class Scores(NamedTuple):
    """One method over the series."""

    method: str
    values: np.ndarray  # [time]
    ratios: np.ndarray  # [time] Value over optimal.
    unrouted: np.ndarray  # [time]
    seconds: float  # For each matrix, once compiled.


class Comparison(NamedTuple):
    objective: str
    reference: str
    optima: np.ndarray  # [time] The proven bound, so that no ratio flatters a method.
    tolerance: float  # How far the true optimum can be from that, at the worst matrix.
    scores: list[Scores]


def evaluate(
    routers: Sequence[Router],
    series: np.ndarray,
    *,
    capacities: ArrayLike | None = None,
    reference: str = "pdhg",
    progress: bool = False,
) -> Comparison:
    """Compares routers that share their tunnels and objective on [time, nodes, nodes] demands."""
    check_choice("reference", reference, REFERENCES)
    if len({(id(router.tunnels), router.objective) for router in routers}) != 1:
        raise InputError("give one or more routers, all with the same tunnels and objective")
    first = routers[0]
    series = first.network.checked_series(series)

    def measure(router: Router, label: str, *fields: str) -> tuple[np.ndarray, float]:
        rows, began = [], time.perf_counter()
        with progress_bar(label, len(series), shown=progress) as bar:
            for routing in router.route_each(series, capacities=capacities):
                rows.append([getattr(routing, field) for field in fields])
                bar.update()
        return np.array(rows).T, (time.perf_counter() - began) / len(series)

    exact = Router(first.network, first.tunnels, reference, first.objective, REFERENCE_GAP)
    (reached, optima), _ = measure(exact, "Optimum", "value", "bound")
    tolerance = max(_quotient(reached, optima).max(), _quotient(optima, reached).max()) - 1
    scores = []
    for router in routers:
        next(router.route_each(series, capacities=capacities))  # Compiles.
        (values, unrouted), seconds = measure(router, router.method, "value", "unrouted")
        scores.append(Scores(router.method, values, _quotient(values, optima), unrouted, seconds))
    return Comparison(first.objective, reference, optima, float(tolerance), scores)


def _quotient(values: np.ndarray, optima: np.ndarray) -> np.ndarray:
    return np.divide(values, optima, np.where(values > 0, np.inf, 1), where=optima > 0)
