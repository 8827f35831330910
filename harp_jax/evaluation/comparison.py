"""Routes series with each method, and with a reference that proves the optimum."""

import functools
import operator
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from harp_jax.compilation import COMPILING
from harp_jax.datasets.history import Period, during
from harp_jax.errors import InputError
from harp_jax.objectives import BY_NAME
from harp_jax.options import REFERENCES, check_choice
from harp_jax.progress import Stage, stage, timing
from harp_jax.router import Router
from harp_jax.routing import Routing
from harp_jax.traffic.predictors import LONGEST_MEMORY, forecasts
from harp_jax.tunnels.packing import Packed, pack

REFERENCE_GAP = 1e-4

_LONGEST_WARM_UP = 2  # Seconds. Beside these, what a program's first run costs does not count.


class Scores(NamedTuple):
    """One method over all matrices."""

    method: str
    values: np.ndarray  # [matrices]
    ratios: np.ndarray  # [matrices] Value over optimal.
    unrouted: np.ndarray  # [matrices]
    durations: np.ndarray  # [matrices] Seconds, once compiled. A batch's matrices share its time.
    worst: Routing | None = None  # Of the matrix whose ratio is furthest from the best.

    @property
    def seconds(self) -> float:
        """The mean time of a matrix."""
        return float(self.durations.mean())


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
    batched: bool = True,
    progress: bool = False,
) -> Comparison:
    """Compares routers that share their tunnels and objective on [time, nodes, nodes] demands."""
    if len({(id(router.tunnels), router.objective) for router in routers}) != 1:
        raise InputError("give one or more routers, all with the same tunnels and objective")
    periods = [Period.whole(routers[0].tunnels, series, capacities)]
    labelled = [(router.method, router) for router in routers]
    return _compare(periods, lambda _: labelled, predictor, reference, batched, progress)


def evaluate_periods(
    periods: Sequence[Period],
    routers_for: Callable[[Packed], Mapping[str, Router]],
    *,
    predictor: str | None = None,
    reference: str = "pdhg",
    batched: bool = True,
    progress: bool = False,
) -> Comparison:
    """Like `evaluate`, over many networks, failures or clusters of a history.

    Args:
        periods: What to route.
        routers_for: Makes the routers for one period's tunnels, by the labels that they get.
        predictor: With one, methods route each matrix's forecast, and are judged on the matrix.
            The first of a series is left out then, and also if a model reads earlier ones.
        reference: `pdhg` or `highs`.
        batched: Without batches, each time is what one call of `Router.route` takes.
        progress: Whether to show progress on standard error.
    """
    return _compare(
        periods, lambda x: list(routers_for(x).items()), predictor, reference, batched, progress
    )


def _compare(
    periods: Sequence[Period],
    routers_for: Callable[[Packed], list[tuple[str, Router]]],
    predictor: str | None,
    reference: str,
    batched: bool,
    progress: bool,
) -> Comparison:
    check_choice("reference", reference, REFERENCES)
    packed = {x.tunnels: x for x in pack([period.tunnels for period in periods])}
    routers_of = functools.lru_cache(1)(lambda tunnels: routers_for(packed[tunnels]))
    routers = routers_of(periods[0].tunnels) if periods else []
    memory = max((router.memory for _, router in routers), default=0)
    if not (periods := during(periods, range(bool(predictor or memory), 2**62))):
        raise InputError("no matrix is left to evaluate; a forecast needs one before it")
    snapshots = [snapshot for period in periods for snapshot in period.times]
    proofs, results = [], []
    worst: dict[str, tuple[float, Routing]] = {}
    with stage("Solving", len(snapshots) * (1 + len(routers)), shown=progress) as solving:
        for period in periods:
            routers, inputs = routers_of(period.tunnels), _Inputs.of(period, predictor, memory)
            objective, network = routers[0][1].objective, period.tunnels.network
            exact = Router(network, packed[period.tunnels], reference, objective, REFERENCE_GAP)
            for routing in inputs._replace(forecasts=None).route(exact):
                proofs.append((routing.value, routing.bound))
                solving.done += 1
            inputs = inputs._replace(batched=batched and inputs.batched)
            bounds = np.array(proofs[-len(period.times) :])[:, 1]
            measured = [_measure(router, inputs, bounds, solving) for _, router in routers]
            results.append([numbers for numbers, _ in measured])
            for (label, _), (_, own) in zip(routers, measured, strict=True):
                worst[label] = max(worst.get(label, own), own, key=operator.itemgetter(0))
    reached, optima = np.array(proofs).T
    tolerance = max(_quotient(reached, optima).max(), _quotient(optima, reached).max()) - 1
    scores = [
        Scores(label, values, _quotient(values, optima), unrouted, seconds, worst[label][1])
        for (label, _), (values, unrouted, seconds) in zip(
            routers, np.concatenate(results, axis=2), strict=True
        )
    ]
    cases = [period.name for period in periods for _ in period.times]
    return Comparison(objective, reference, optima, float(tolerance), scores, snapshots, cases)


class _Inputs(NamedTuple):
    """One period's matrices."""

    series: np.ndarray  # The true ones, after some that came before.
    earlier: int  # How many those are.
    forecasts: np.ndarray | None
    capacities: np.ndarray  # [time, links]
    batched: bool

    @classmethod
    def of(cls, period: Period, predictor: str | None, memory: int) -> Self:
        start, stop = period.times.start, period.times.stop
        earlier = min(start, max(memory, LONGEST_MEMORY if predictor else 0))
        series, capacities = period.series[start - earlier : stop], period.capacities[start:stop]
        seen = forecasts(series, range(earlier, len(series)), predictor) if predictor else None
        batched = stop - start > 1 and bool((capacities == capacities[0]).all())
        return cls(series, earlier, seen, capacities, batched)

    def route(self, router: Router, times: range | None = None) -> Iterator[Routing]:
        """The period's matrices, or those at these places in it."""
        first, stop = (times.start, times.stop) if times else (0, len(self.capacities))
        series, start, capacities = self.series, self.earlier + first, self.capacities[first:stop]
        seen = series[start : self.earlier + stop]
        # A model with a memory makes its own forecast, from the true matrices before.
        if self.forecasts is not None and not router.memory:
            seen = self.forecasts[first:stop]
        if self.batched:
            return router.route_each(seen, capacities=capacities[0], history=series[:start])
        return (
            router.route(matrix, capacities=now, history=series[:time])
            for time, (matrix, now) in enumerate(zip(seen, capacities, strict=True), start)
        )


def _measure(
    router: Router, inputs: _Inputs, optima: np.ndarray, solving: Stage
) -> tuple[np.ndarray, tuple[float, Routing]]:
    """[3, time] Values, unrouted shares and seconds; and how bad the worst routing is, with it."""
    worst: list[tuple[float, Routing]] = []
    rows, sign = [], BY_NAME[router.objective].sign
    for index, (routing, seconds) in enumerate(_timed(router, inputs)):
        if inputs.forecasts is not None:
            routing = router.replay(routing, inputs.series[inputs.earlier + index])
        rows.append((routing.value, routing.unrouted, seconds))
        own = sign * routing.value / (optima[index] or 1), routing
        worst = [max([*worst, own], key=operator.itemgetter(0))]
        solving.done += 1
    return np.array(rows).T, worst[0]


def _timed(router: Router, inputs: _Inputs) -> Iterator[tuple[Routing, float]]:
    """A short batch that had to compile, as a solver's first hard matrix may, is timed again."""
    count, size = len(inputs.capacities), 1
    if inputs.batched:
        size = router.batch_size(inputs.capacities[0])
    for first in range(0, count, size):
        for _ in range(2):
            with timing() as stages:
                began = time.perf_counter()
                routings = list(inputs.route(router, range(first, min(first + size, count))))
                seconds = time.perf_counter() - began
            seconds -= (compiling := stages.get(COMPILING, 0))
            if not compiling or seconds > _LONGEST_WARM_UP:
                break
        yield from ((routing, seconds / len(routings)) for routing in routings)


def _quotient(values: np.ndarray, optima: np.ndarray) -> np.ndarray:
    return np.divide(values, optima, np.where(values > 0, np.inf, 1), where=optima > 0)
