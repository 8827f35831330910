"""What an engineer asks of a routing: what it gains, how much room it has, and what to upgrade."""

import dataclasses
from typing import NamedTuple

import numpy as np

from harp_jax.evaluation.sweep import Effect
from harp_jax.objectives import BY_NAME
from harp_jax.router import Router
from harp_jax.routing import Routing
from harp_jax.solvers import ecmp

# A first-order solver leaves specks of price on links that do not matter.
_LEAST_WORTH = 0.02


class Upgrade(NamedTuple):
    link: int
    gain: float  # The most by which the optimum improves, in parts of itself for each part added.


def under_ecmp(routing: Routing, metric: str = "hops") -> Effect:
    """What the routers' own default does with the same matrix and capacities."""
    network, capacities, objective = routing.network, routing.capacities, BY_NAME[routing.objective]
    hops = ecmp.next_hops(network, capacities, metric)
    flow = ecmp.route_unlisted(network, hops, objective, capacities, routing.demands)
    return Effect(flow.value, dataclasses.replace(routing, routable=flow.routable).unrouted)


def growth(router: Router, routing: Routing) -> float | None:
    """The factor by which all routed demand can grow before a link is overloaded.

    Under `mlu` that is with this routing, and under `max_flow` with the best. None: no limit.
    """
    if routing.objective != "mlu":
        least = Router(router.network, router.packed, "pdhg")
        routing = least.route(routing.demands, capacities=routing.capacities)
    return 1 / routing.value if routing.value else None


def upgrades(routing: Routing) -> list[Upgrade]:
    """The links whose capacity is worth most at the routing's prices, best first."""
    worth = routing.capacities * routing.prices
    total = worth.sum() if routing.objective == "mlu" else routing.bound * routing.demands.sum()
    order = np.argsort(-worth, kind="stable")[
        : np.count_nonzero(worth > _LEAST_WORTH * worth.max())
    ]
    return [Upgrade(int(link), float(worth[link] / total)) for link in order if total]
