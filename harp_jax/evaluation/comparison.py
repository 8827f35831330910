"""Routes series with each method, and with a reference that proves the optimum."""

import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from harp_jax.datasets.history import Period, during
from harp_jax.errors import InputError
from harp_jax.options import REFERENCES, check_choice
from harp_jax.progress import progress_bar
from harp_jax.router import Router
from harp_jax.routing import Routing
from harp_jax.traffic.predictors import LONGEST_MEMORY, forecasts
from harp_jax.tunnels.packing import Packed, pack

REFERENCE_GAP = 1e-4


class Scores(NamedTuple):
    """One method over all matrices."""

    method: str
    values: np.ndarray  # [matrices]
    ratios: np.ndarray  # [matrices] Value over optimal.
    unrouted: np.ndarray  # [matrices]
    seconds: float  # For each matrix, once compiled.


class Comparison(NamedTuple):
    objective: str
    reference: str
    optima: np.ndarray  # [matrices] The proven bound, so that no ratio flatters a method.
    tolerance: float  # How far the true optimum can be from that, at the worst matrix.
    scores: list[Scores]
    snapshots: list[int]  # Each matrix's place in its series.
    cases: list[str]  # The name of each matrix's period.


def evaluate(
    routers: Sequence[Router],
    series: np.ndarray,
    *,
    capacities: ArrayLike | None = None,
    predictor: str | None = None,
    reference: str = "pdhg",
    progress: bool = False,
) -> Comparison:
    """Compares routers that share their tunnels and objective on [time, nodes, nodes] demands."""
    if len({(id(router.tunnels), router.objective) for router in routers}) != 1:
        raise InputError("give one or more routers, all with the same tunnels and objective")
    periods = [Period.whole(routers[0].tunnels, series, capacities)]
    labelled = [(router.method, router) for router in routers]
    return _compare(periods, lambda _: labelled, predictor, reference, progress)


def evaluate_periods(
    periods: Sequence[Period],
    routers_for: Callable[[Packed], Mapping[str, Router]],
    *,
    predictor: str | None = None,
    reference: str = "pdhg",
    progress: bool = False,
) -> Comparison:
    """Like `evaluate`, over many networks, failures or clusters of a history.

    Args:
        periods: What to route.
        routers_for: Makes the routers for one period's tunnels, by the labels that they get.
        predictor: With one, methods route each matrix's forecast, and are judged on the matrix.
            The first of a series has no forecast, and is left out.
        reference: `pdhg` or `highs`.
        progress: Whether to show progress on standard error.
    """
    return _compare(periods, lambda x: list(routers_for(x).items()), predictor, reference, progress)


def _compare(
    periods: Sequence[Period],
    routers_for: Callable[[Packed], list[tuple[str, Router]]],
    predictor: str | None,
    reference: str,
    progress: bool,
) -> Comparison:
    check_choice("reference", reference, REFERENCES)
    if not (periods := during(periods, range(bool(predictor), 2**62))):
        raise InputError("no matrix is left to evaluate; a forecast needs one before it")
    packed = {x.tunnels: x for x in pack(list(dict.fromkeys(x.tunnels for x in periods)))}
    snapshots = [snapshot for period in periods for snapshot in period.times]
    proofs, results, compiled = [], [], set()
    with progress_bar("Evaluating", len(snapshots), shown=progress) as bar:
        for period in periods:
            routers = routers_for(packed[period.tunnels])
            objective, network = routers[0][1].objective, period.tunnels.network
            exact = Router(network, packed[period.tunnels], reference, objective, REFERENCE_GAP)
            actual, seen, capacities = _matrices(period, predictor)
            tick = functools.partial(bar.update, 1 / (1 + len(routers)))
            for routing in _route(exact, actual, capacities):
                proofs.append((routing.value, routing.bound))
                tick()
            shape = packed[period.tunnels].sizes, capacities.ndim, len(seen) > 1
            if shape not in compiled:
                compiled.add(shape)
                for _, router in routers:
                    next(_route(router, seen, capacities))
            results.append([_measure(x, seen, actual, capacities, tick) for _, x in routers])
    reached, optima = np.array(proofs).T
    tolerance = max(_quotient(reached, optima).max(), _quotient(optima, reached).max()) - 1
    scores = [
        Scores(label, values, _quotient(values, optima), unrouted, float(seconds.mean()))
        for (label, _), (values, unrouted, seconds) in zip(
            routers, np.concatenate(results, axis=2), strict=True
        )
    ]
    cases = [period.name for period in periods for _ in period.times]
    return Comparison(objective, reference, optima, float(tolerance), scores, snapshots, cases)


def _matrices(period: Period, predictor: str | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The true matrices, those that methods see, and [links] or, if they vary, [time, links]."""
    start, stop = period.times.start, period.times.stop
    past = min(start, LONGEST_MEMORY) if predictor else 0
    series = period.series[start - past : stop]
    seen = forecasts(series, range(past, len(series)), predictor) if predictor else series
    capacities = period.capacities[start:stop]
    fixed = (capacities == capacities[0]).all()
    return series[past:] if predictor else seen, seen, capacities[0] if fixed else capacities


def _route(router: Router, series: np.ndarray, capacities: np.ndarray) -> Iterator[Routing]:
    if capacities.ndim == 1:
        return router.route_each(series, capacities=capacities)
    return (router.route(x, capacities=now) for x, now in zip(series, capacities, strict=True))


def _measure(
    router: Router,
    seen: np.ndarray,
    actual: np.ndarray,
    capacities: np.ndarray,
    tick: Callable[[], object],
) -> np.ndarray:
    """[3, time] Values, unrouted shares and seconds."""
    rows, began = [], time.perf_counter()
    for routing, matrix in zip(_route(router, seen, capacities), actual, strict=True):
        seconds = time.perf_counter() - began
        outcome = routing if seen is actual else router.replay(routing, matrix)
        rows.append((outcome.value, outcome.unrouted, seconds))
        tick()
        began = time.perf_counter()
    return np.array(rows).T


def _quotient(values: np.ndarray, optima: np.ndarray) -> np.ndarray:
    return np.divide(values, optima, np.where(values > 0, np.inf, 1), where=optima > 0)
