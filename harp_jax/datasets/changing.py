"""A synthetic stand-in for AnonNet, the private, changing WAN of the HARP paper."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from harp_jax.datasets.graphs import cables_of, random_links, two_way
from harp_jax.datasets.history import History
from harp_jax.errors import InputError
from harp_jax.network import MAX_NODES, Network
from harp_jax.progress import stage
from harp_jax.traffic.daily import daily_series

_EDGE_SHARE, _FIRST_NODES, _FIRST_CABLES, _GROWTH = 0.7, 0.9, 0.85, 0.6
# In one of AnonNet's clusters, 40% of the links vary, over as many as 7 capacities.
_VARYING, _MOST_CIRCUITS = 0.4, 8
_BREAK, _CUT, _REPAIR = 0.02, 0.001, 0.1  # Chances at each snapshot.
_CLUSTERS, _LEAST_NODES, _TRIES = 78, 4, 1_000


class _Plan(NamedTuple):
    """What exists during one cluster."""

    nodes: np.ndarray  # [nodes]
    cables: np.ndarray  # [cables] Installed; one is in use if both its ends exist.
    edge: np.ndarray  # [nodes] Whether traffic enters and leaves there.


def random_backbone(size: int, *, seed: int = 0) -> Network:
    """A meshed WAN of mean degree 5 where it can be, with links of 100 to 1,600 units."""
    if not _LEAST_NODES <= size <= MAX_NODES:
        raise InputError(f"{size} nodes; ask for {_LEAST_NODES} to {MAX_NODES:,}")
    random = np.random.default_rng(seed)
    links = random_links(random, random.random((size, 2)), 5 * size // 2)
    capacities = 100 * 2 ** random.binomial(4, 0.5, len(links))
    return two_way([f"n{node}" for node in range(size)], links, capacities)


@stage("Generating")
def changing_wan(
    network: Network,
    count: int,
    *,
    clusters: int | None = None,
    kind: str = "gravity",
    interval: float = 15,
    seed: int = 0,
) -> History:
    """A history in which the network's nodes and links come and go, and its capacities vary.

    From one cluster to the next, a node, a link or an edge node is added or removed. Within one,
    links lose and regain circuits, and now and then fail. No change splits the network.

    Args:
        network: All that will ever exist. The history starts with about 85% of it.
        count: How many snapshots.
        clusters: How many clusters, of equal length; by default up to AnonNet's 78.
        kind: The kind of traffic, as for `daily_series`.
        interval: The minutes from one snapshot to the next.
        seed: Determines the history.
    """
    clusters = min(count, _CLUSTERS) if clusters is None else clusters
    if not 0 < clusters <= count:
        raise InputError(f"{clusters} clusters of {count} matrices; give 1 to {count} clusters")
    if network.num_nodes < _LEAST_NODES:
        raise InputError(f"a changing WAN needs {_LEAST_NODES} or more nodes; give a larger one")
    demands = daily_series(network, kind, count, interval=interval, seed=seed)
    plant = _Plant(network, np.random.default_rng([seed, 1]))
    labels = np.arange(count) * clusters // count
    capacities, plan = np.empty((count, network.num_links)), plant.first_plan()
    for time, begins in enumerate(np.diff(labels, prepend=0)):
        plan = plant.next_plan(plan) if begins else plan
        capacities[time] = network.capacities * plant.working_share(plan)
        demands[time] *= np.outer(plan.edge & plan.nodes, plan.edge & plan.nodes)
    network = dataclasses.replace(network, capacities=capacities.max(0), demands=None)
    return History(network, capacities, demands, labels)


class _Plant:
    """The network's cables, and the state of their circuits."""

    def __init__(self, network: Network, random: np.random.Generator) -> None:
        self._random, self._size = random, network.num_nodes
        self._ends, self._cables = cables_of(network)
        count = self._ends.shape[1]
        varying = random.random(count) < _VARYING
        self._circuits = np.where(varying, random.integers(2, _MOST_CIRCUITS + 1, count), 1)
        self._broken, self._cut = np.zeros(count, int), np.zeros(count, bool)
        self._whole = _Plan(np.ones(self._size, bool), ~self._cut, np.ones(self._size, bool))
        self._most_parts = self._parts(self._whole)

    def first_plan(self) -> _Plan:
        plan = self._whole
        for field, share in enumerate([_FIRST_NODES, _FIRST_CABLES, _EDGE_SHARE]):
            for _ in range(round((1 - share) * len(plan[field]))):
                plan = self._changed(plan, field, grow=False) or plan
        return plan

    def next_plan(self, plan: _Plan) -> _Plan:
        for _ in range(_TRIES):
            field, grow = int(self._random.integers(len(plan))), self._random.random() < _GROWTH
            if changed := self._changed(plan, field, grow=grow):
                return changed
        raise InputError("no node or link of this network can come or go; give a larger one")

    def working_share(self, plan: _Plan) -> np.ndarray:
        """[links] Moves on by one snapshot, and returns the share of each capacity that is left."""
        random, count = self._random, len(self._cut)
        self._broken += random.binomial(self._circuits - 1 - self._broken, _BREAK)
        self._broken -= random.binomial(self._broken, _REPAIR)
        self._cut = random.random(count) < np.where(self._cut, 1 - _REPAIR, _CUT)
        if self._cut.any() and not self._holds(plan._replace(cables=plan.cables & ~self._cut)):
            self._cut[:] = False
        left = (1 - self._broken / self._circuits) * (self._in_use(plan) & ~self._cut)
        return left[self._cables]

    def _changed(self, plan: _Plan, field: int, *, grow: bool) -> _Plan | None:
        possible = [self._whole.nodes, plan.nodes[self._ends].all(0), plan.nodes][field]
        choices = np.flatnonzero(possible & (plan[field] != grow))
        if not len(choices):
            return None
        changed = _Plan(*map(np.copy, plan))
        changed[field][self._random.choice(choices)] = grow
        return changed if self._holds(changed) else None

    def _holds(self, plan: _Plan) -> bool:
        return (plan.edge & plan.nodes).sum() >= 2 and self._parts(plan) <= self._most_parts

    def _in_use(self, plan: _Plan) -> np.ndarray:
        return plan.cables & plan.nodes[self._ends].all(0)

    def _parts(self, plan: _Plan) -> int:
        ends = self._ends[:, self._in_use(plan)]
        graph = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), (self._size,) * 2)
        return len(set(csgraph.connected_components(graph, directed=False)[1][plan.nodes]))
