"""A routing's paths and shares, carried over to a network or tunnels that may have changed."""

from typing import NamedTuple

import numpy as np

from harp_jax.errors import InputError
from harp_jax.network import Network
from harp_jax.routing import Routing
from harp_jax.tunnels.graph import kernel
from harp_jax.tunnels.paths import Tunnels


class Plan(NamedTuple):
    """What routers were told to do. Its network has the names of its nodes and links."""

    tunnels: Tunnels
    splits: np.ndarray  # [pairs, K]


class Carried(NamedTuple):
    tunnels: Tunnels
    splits: np.ndarray  # [pairs, K] The shares of the paths that are still there.
    totals: np.ndarray  # [pairs] The sum of all shares, those of lost paths too.

    def moved(self, splits: np.ndarray, matrix: np.ndarray) -> float:
        """The share of all demand that these [pairs, K] shares take off its earlier paths."""
        off = np.minimum(splits.sum(1), self.totals) - np.minimum(splits, self.splits).sum(1)
        # Shares that were read from text differ in their last digit.
        return float(self.tunnels.demands(matrix) @ (off * (off > 1e-12)) / (matrix.sum() or 1))


def onto_network(plan: Plan | Routing, network: Network) -> Carried:
    """The plan's own paths, less those whose links this network lacks."""
    old, splits = plan.tunnels, plan.splits
    if old is None or splits is None:
        raise InputError("the routing lists no paths, as ECMP has too many here; give another")
    if (old.network.nodes, old.network.links) == (network.nodes, network.links):
        return Carried(old, splits, splits.sum(1))
    nodes = np.array([network.node_indices.get(name, -1) for name in old.network.nodes])
    links = np.array([network.link_indices.get(link, -1) for link in old.network.links], np.int32)
    hops = old.hops * (_sums(old.links, old.starts, old.hops, (links < 0).astype(np.uint64)) == 0)
    if not hops.any():
        raise InputError("none of the routing's paths is in this network; give one of its own")
    kept = (nodes[old.pairs] >= 0).all(1)
    pairs, along = nodes[old.pairs[kept]], np.maximum(links, 0)[old.links]
    tunnels = Tunnels(network, pairs, old.starts[kept], hops[kept], along, old.metric)
    return Carried(tunnels, (splits * (hops > 0))[kept], splits[kept].sum(1))


def onto_tunnels(plan: Plan | Routing, tunnels: Tunnels) -> Carried:
    """The plan's shares on those of these tunnels that it has too."""
    old, splits, totals = onto_network(plan, tunnels.network)
    if old is tunnels:
        return Carried(tunnels, splits, totals)
    # As with segments, a sum of random codes names a path.
    codes = np.random.default_rng(0).integers(2**64, size=old.network.num_links, dtype=np.uint64)
    before, now = (_sums(x.links, x.starts, x.hops, codes) for x in (old, tunnels))
    rows = old.rows[tuple(tunnels.pairs.T)]
    carried = np.zeros(tunnels.hops.shape)
    for slot in range(old.k):
        carried += (now == before[rows, slot, None]) * splits[rows, slot, None]
    return Carried(tunnels, carried * (rows >= 0)[:, None], totals[rows] * (rows >= 0))


@kernel
def _sums(links: np.ndarray, starts: np.ndarray, hops: np.ndarray, codes: np.ndarray) -> np.ndarray:
    sums = np.zeros(hops.shape, np.uint64)
    for pair, slot in np.ndindex(hops.shape):
        for link in links[starts[pair, slot] : starts[pair, slot] + hops[pair, slot]]:
            sums[pair, slot] += codes[link]
    return sums
