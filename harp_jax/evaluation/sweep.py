"""What each of many failures does: at once, and after the traffic has been routed again."""

import heapq
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from harp_jax.failures import Failure, reconnected
from harp_jax.objectives import BY_NAME
from harp_jax.progress import stage
from harp_jax.router import Router
from harp_jax.routing import Routing
from harp_jax.tunnels.packing import pack_alike
from harp_jax.tunnels.paths import Tunnels

KEPT_LOADS = 500

_AT_ONCE = 1_024
_HOPS_AT_ONCE = 200_000_000


class Effect(NamedTuple):
    value: float  # The MLU, or the satisfied share.
    unrouted: float


class Outcome(NamedTuple):
    failure: Failure
    after: Effect  # With each pair's shares rescaled onto its live tunnels.
    rerouted: Effect
    status: str  # Of the new routing.
    new_tunnels: bool
    utilization: np.ndarray | None = None  # [2, links] In both states, for the worst failures.


def sweep_failures(
    router: Router,
    routing: Routing,
    failures: Sequence[Failure],
    *,
    rule: str | None = "resilient",
    progress: bool = False,
) -> list[Outcome]:
    """The worst come first: by unrouted demand once routed again, and then by value.

    Args:
        router: What routes again. `prefer="none"` finds the same values sooner.
        routing: What runs now. Its matrix and capacities are those that the failures strike.
        failures: From `single_failures`, `link_pairs`, `read_risk_groups` or `failure_of`.
        rule: How to find tunnels for a pair that has lost all of its own; None for not at all.
        progress: Whether to show progress on standard error.
    """
    fixed, sign = (
        Router.fixed(router.network, routing, router.objective),
        BY_NAME[router.objective].sign,
    )

    def badness(outcome: Outcome) -> tuple[float, ...]:
        # Sums of the same demands differ in their last digits.
        return tuple(
            x
            for y in (outcome.rerouted, outcome.after)
            for x in (round(y.unrouted, 12), sign * y.value)
        )

    outcomes: list[tuple[Any, Outcome]] = []
    worst: list[tuple[Any, np.ndarray]] = []
    with stage("Solving", len(failures), shown=progress) as solving:
        for first in range(0, len(failures), _AT_ONCE):
            some = failures[first : first + _AT_ONCE]
            capacities = np.array([failure.strike(routing.capacities) for failure in some])
            series = np.broadcast_to(routing.demands, (len(some), *routing.demands.shape))
            at_once = [_summary(x) for x in fixed.route_each(series, capacities=capacities)]
            for index, again in _routed_again(router, routing, capacities, rule):
                (after, first_levels), (rerouted, levels) = at_once[index], _summary(again)
                renewed = router.method != "ecmp" and again.tunnels is not router.tunnels
                outcome = Outcome(some[index], after, rerouted, again.status, renewed)
                entry = badness(outcome), -first - index
                outcomes.append((entry, outcome))
                keep = heapq.heappush if len(worst) < KEPT_LOADS else heapq.heappushpop
                keep(worst, (entry, np.array([first_levels, levels])))
                solving.done += 1
    kept = dict(worst)
    return [x._replace(utilization=kept.get(entry)) for entry, x in sorted(outcomes, reverse=True)]


def _summary(routing: Routing) -> tuple[Effect, np.ndarray]:
    return Effect(routing.value, routing.unrouted), routing.utilization


def _routed_again(
    router: Router, routing: Routing, capacities: np.ndarray, rule: str | None
) -> Iterator[tuple[int, Routing]]:
    """Those that need new tunnels go in groups, whose tables share one compilation."""
    own, matrix, unchanged = router.tunnels, routing.demands, []
    waiting: dict[int, Tunnels] = {}
    for index, left in enumerate(capacities):
        tunnels = reconnected(own, left, rule) if rule and router.method != "ecmp" else own
        if tunnels is own:
            unchanged.append(index)
        else:
            waiting[index] = tunnels
        if waiting and (
            len(waiting) * len(own.links) > _HOPS_AT_ONCE or index + 1 == len(capacities)
        ):
            for each, packed in zip(waiting, pack_alike(list(waiting.values())), strict=True):
                yield each, router.over(packed).route(matrix, capacities=capacities[each])
            waiting.clear()
    if unchanged:
        series = np.broadcast_to(matrix, (len(unchanged), *matrix.shape))
        # Many failures leave the bottleneck where it is, and then these prices prove it at once.
        start = routing if routing.tunnels is own and routing.status == "proven" else None
        routings = router.route_each(series, capacities=capacities[unchanged], start=start)
        yield from zip(unchanged, routings, strict=True)
