"""The answer to a routing problem."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from harp_jax.network import Network
from harp_jax.tunnels.paths import Tunnels

FORMAT = 1

_PAIRS_AT_ONCE = 64  # More would set off the garbage collector.


class Proof(NamedTuple):
    prices: np.ndarray  # [links]
    bound: float


# Not frozen, as a GPU routes a matrix in less time than a frozen one takes to make.
@dataclasses.dataclass(eq=False, repr=False)
class Routing:
    """How one matrix is routed, how good that is, and how good any routing could be.

    Attributes:
        network: The network, with its own capacities.
        objective: `mlu` or `max_flow`.
        method: What found the routing.
        capacities: [links] The capacities that it is for.
        demands: [nodes, nodes] The matrix that it is for, with a zero diagonal.
        routable: [nodes, nodes] Whether the pair has a live tunnel.
        tunnels: The paths; None where ECMP has too many to list.
        splits: [pairs, K] Each tunnel's share of its pair's demand, in the order of `tunnels`.
        loads: [links] The traffic on each link.
        value: The maximum link utilization, or the satisfied share of all demand.
        status: `proven` within the gap asked for, or stopped by its `iteration_limit`,
            `time_limit` or `precision_limit`; `unrefined` for a method that is given no gap;
            `rounded` where integer weights took it past the gap.
        iterations: How many PDHG iterations found it.
        prove: Finds the prices. A method that has none of its own pays for them when first asked.
        weights: [pairs, K] With `slots`, the integers that `splits` are in proportion to.
        moved: With `previous`, the share of all demand that has left its earlier paths.
    """

    network: Network
    objective: str
    method: str
    capacities: np.ndarray
    demands: np.ndarray
    routable: np.ndarray
    tunnels: Tunnels | None
    splits: np.ndarray | None
    loads: np.ndarray
    value: float
    status: str
    iterations: int
    prove: Callable[[], Proof]
    weights: np.ndarray | None = None
    moved: float | None = None

    def __repr__(self) -> str:
        return f"Routing({self.method}, {self.objective} {self.value:.6g}, {self.status})"

    @functools.cached_property
    def _proof(self) -> Proof:
        return self.prove()

    @property
    def prices(self) -> np.ndarray:
        """[links] Prices per unit of traffic, which prove `bound`."""
        return self._proof.prices

    @property
    def bound(self) -> float:
        """A value that no routing over these tunnels can beat."""
        return self._proof.bound

    @property
    def gap(self) -> float | None:
        """`|value - bound|` over the smaller of the two; None where only the smaller is 0."""
        smaller, larger = sorted([self.value, self.bound])
        return 0.0 if smaller == larger else (larger - smaller) / smaller if smaller else None

    @property
    def unrouted(self) -> float:
        """The share of all demand whose pairs have no live tunnel."""
        return float(self.demands[~self.routable].sum() / (self.demands.sum() or 1))

    @property
    def utilization(self) -> np.ndarray:
        """[links] Load over capacity; 0 on a link that is down."""
        return self.loads / np.where(self.capacities > 0, self.capacities, 1)

    def summary(self) -> dict[str, Any]:
        """The fields of the routing file that are not lists."""
        return {
            "format": FORMAT,
            "objective": self.objective,
            "method": self.method,
            "value": self.value,
            "bound": self.bound,
            "gap": self.gap,
            "unrouted": self.unrouted,
            "status": self.status,
            "iterations": self.iterations,
            "capacities_assumed": self.network.capacities_assumed,
            "paths_listed": self.tunnels is not None,
        } | ({} if self.moved is None else {"moved": self.moved})

    def routes(self) -> Iterator[dict[str, Any]]:
        """Each pair that has a live tunnel, with all of its live tunnels."""
        if self.tunnels is None or self.splits is None:
            return
        names, live = self.network.names, self.tunnels.live(self.capacities)
        for first in range(0, len(live), _PAIRS_AT_ONCE):
            rows = slice(first, first + _PAIRS_AT_ONCE)
            tunnels, chosen = self.tunnels.of_rows(rows), live[rows]
            paths, shares = tunnels.paths_of(chosen), self.splits[rows][chosen].tolist()
            listed = [{"path": x, "share": share} for x, share in zip(paths, shares, strict=True)]
            if self.weights is not None:
                for tunnel, weight in zip(listed, self.weights[rows][chosen].tolist(), strict=True):
                    tunnel["weight"] = weight
            remaining = iter(listed)
            columns = *names[tunnels.pairs.T], tunnels.demands(self.demands), chosen.sum(1)
            for source, target, demand, count in zip(*(x.tolist() for x in columns), strict=True):
                route = {"source": source, "target": target, "demand": demand}
                own = list(itertools.islice(remaining, count))
                if self.weights is not None and self.objective == "max_flow":
                    route["admitted"] = demand * sum(tunnel["share"] for tunnel in own)
                if own:
                    yield route | {"tunnels": own}

    def links(self) -> Iterator[dict[str, Any]]:
        columns = (x.tolist() for x in (self.capacities, self.loads, self.prices))
        for ends, *numbers in zip(self.network.links, *columns, strict=True):
            yield dict(
                zip(
                    ("source", "target", "capacity", "load", "price"),
                    (*ends, *numbers),
                    strict=True,
                )
            )

    def unroutable(self) -> Iterator[dict[str, Any]]:
        """Each pair that has demand and no live tunnel."""
        nodes = self.network.nodes
        for source, target in np.argwhere((self.demands > 0) & ~self.routable):
            demand = float(self.demands[source, target])
            yield {"source": nodes[source], "target": nodes[target], "demand": demand}

    def to_dict(self) -> dict[str, Any]:
        """The routing file, as plain Python objects."""
        return self.summary() | {
            "routes": list(self.routes()),
            "links": list(self.links()),
            "unroutable": list(self.unroutable()),
        }


def _stacked(name: str) -> property:
    def read(routings: "Routings") -> np.ndarray:
        return np.array([getattr(routing, name) for routing in routings])

    return property(read, doc=f"Each routing's `{name}`, along a leading time axis.")


class Routings(tuple[Routing, ...]):
    """The routings of a stack of matrices. A `gap` that is None is infinite here."""

    value = _stacked("value")
    bound = _stacked("bound")
    unrouted = _stacked("unrouted")
    splits = _stacked("splits")
    weights = _stacked("weights")
    moved = _stacked("moved")
    loads = _stacked("loads")
    utilization = _stacked("utilization")
    prices = _stacked("prices")
    status = _stacked("status")
    iterations = _stacked("iterations")

    @property
    def gap(self) -> np.ndarray:
        return np.array([np.inf if routing.gap is None else routing.gap for routing in self])

    def to_dict(self) -> list[dict[str, Any]]:
        return [routing.to_dict() for routing in self]
