"""A network over time, and its periods of fixed tunnels, which models train and are judged on."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from harp_jax.errors import InputError
from harp_jax.network import Network
from harp_jax.traffic.splits import LEAST_MATRICES, split_series
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.search import find_tunnels


class Series(Protocol):
    """A [time, nodes, nodes] array, or something that makes its slices when asked."""

    def __len__(self) -> int: ...

    def __getitem__(self, times: slice) -> np.ndarray: ...


class Period(NamedTuple):
    """Consecutive matrices of a series that share their tunnels."""

    tunnels: Tunnels
    series: Series  # All of it, as a forecast looks back past the start.
    times: range
    capacities: np.ndarray  # [time, links] For the whole series too.
    name: str = ""  # For reports.

    @classmethod
    def whole(
        cls, tunnels: Tunnels, series: np.ndarray, capacities: ArrayLike | None = None
    ) -> Self:
        """All of a series, under fixed [links] capacities: by default the network's own."""
        series = tunnels.network.checked_series(series)
        fixed = tunnels.network.checked_capacities(capacities)
        return cls(
            tunnels, series, range(len(series)), np.broadcast_to(fixed, (len(series), len(fixed)))
        )


def during(periods: Iterable[Period], times: range) -> list[Period]:
    """The parts of the periods that lie within these consecutive times."""
    overlaps = (
        period._replace(
            times=range(max(period.times.start, times.start), min(period.times.stop, times.stop))
        )
        for period in periods
    )
    return [period for period in overlaps if period.times]


def split_periods(periods: Iterable[Period]) -> tuple[list[Period], list[Period]]:
    """The parts for training and for validation. Each series is split by its own times."""
    train, validation = [], []
    for period in periods:
        if len(period.series) < LEAST_MATRICES:
            raise InputError(
                f"training needs {LEAST_MATRICES} or more matrices, and has {len(period.series)}; "
                "give a series, or --demands=gravity"
            )
        splits = split_series(len(period.series))
        train += during([period], splits["train"])
        validation += during([period], splits["validation"])
    return train, validation


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class History:
    """A changing WAN. A cluster is a run of snapshots with the same nodes, links and edge nodes.

    Attributes:
        network: Every node and link that ever exists, each link at its largest capacity.
        capacities: [time, links] 0 where a link is down, or does not exist then.
        demands: [time, nodes, nodes]
        clusters: [time] Each snapshot's cluster, counted from 0.
    """

    network: Network
    capacities: np.ndarray
    demands: np.ndarray
    clusters: np.ndarray

    def times(self, cluster: int) -> range:
        return range(*np.searchsorted(self.clusters, [cluster, cluster + 1]).tolist())

    def periods(
        self,
        k: int = 8,
        rule: str = "resilient",
        *,
        metric: str = "hops",
        within: range | None = None,
    ) -> list[Period]:
        """One for each cluster, or each that has a snapshot `within` these consecutive times.

        Its tunnels join the nodes that send or receive in it, over the links that are ever up.
        """
        first, last = (0, -1) if within is None else (within[0], within[-1])
        periods = []
        for cluster in range(self.clusters[first], self.clusters[last] + 1):
            times = self.times(cluster)
            talking = self.demands[times.start : times.stop].max(0)
            edge = talking.sum(0) + talking.sum(1) > 0
            tunnels = find_tunnels(
                self.network,
                k,
                rule,
                metric=metric,
                capacities=self.capacities[times.start : times.stop].max(0),
                pairs=np.argwhere(np.outer(edge, edge)),
            )
            periods.append(Period(tunnels, self.demands, times, self.capacities))
        return periods
