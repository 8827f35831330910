"""ECMP, the routers' own default: an equal split at each hop over all shortest paths.

The paths are listed where their number allows. It can grow exponentially with the network, and
then loads are found without them, by passing traffic down each target's graph of shortest paths.
"""

from typing import NamedTuple

import numpy as np

from harp_jax.network import Network
from harp_jax.objectives import Objective
from harp_jax.options import MAX_K
from harp_jax.tunnels.graph import Graph, build_graph, distances_to, kernel
from harp_jax.tunnels.paths import Tunnels, run_starts

MAX_LISTED_SLOTS = 5_000_000
_SHARPNESS = (4.0, 16.0, 64.0, 1024.0)


class NextHops(NamedTuple):
    """Every node's links on shortest paths, towards every target. Nodes are in name order."""

    graph: Graph
    order: np.ndarray  # [targets, nodes] Nearest to the target first.
    taken: np.ndarray  # [targets, links]
    fanout: np.ndarray  # [targets, nodes] 0 at the target, and where it cannot be reached.


class Flow(NamedTuple):
    loads: np.ndarray  # [links]
    routable: np.ndarray  # [nodes, nodes]
    value: float
    prices: np.ndarray  # [links]
    bound: float


def next_hops(network: Network, capacities: np.ndarray, metric: str) -> NextHops:
    graph = build_graph(network, capacities, metric)
    size, links = network.num_nodes, len(graph.length)
    tail, head = graph.tail[:links], graph.head[:links]
    distances = distances_to(graph, np.arange(size))
    taken, fanout = np.empty((size, links), bool), np.empty((size, size), np.int64)
    for target, distance in enumerate(distances):
        ties = graph.length + distance[head] <= distance[tail] * (1 + 1e-12)
        taken[target] = ties & (distance[head] < distance[tail])
        fanout[target] = np.bincount(tail[taken[target]], minlength=size)
    return NextHops(graph, np.argsort(distances, axis=1), taken, fanout)


def list_paths(network: Network, hops: NextHops, metric: str) -> tuple[Tunnels, np.ndarray] | None:
    """The paths and their [pairs, K] shares, or None if they are too many."""
    counts, ranks = _count_paths(hops), network.name_ranks
    pairs = np.argwhere(hops.fanout[np.ix_(ranks, ranks)].T)
    if counts.max() > MAX_K or len(pairs) * counts.max() > MAX_LISTED_SLOTS:
        return None
    lengths, shares, links = _walk(hops, counts.astype(np.int64), ranks[pairs], int(counts.max()))
    links = hops.graph.original.astype(np.int32)[links]
    return Tunnels(network, pairs, run_starts(lengths), lengths, links, metric), shares


def route_unlisted(
    network: Network,
    hops: NextHops,
    objective: Objective,
    capacities: np.ndarray,
    matrix: np.ndarray,
) -> Flow:
    ranks, original = network.name_ranks, hops.graph.original
    by_name = np.ix_(*[np.argsort(ranks)] * 2)
    demands, capacity = matrix[by_name].T * (hops.fanout > 0), capacities[original]
    loads, admitted = _spread(hops, demands, np.ones(len(original)), np.ones(1))
    utilization, total = loads / capacity, matrix.sum()
    value = utilization.max(initial=0)
    if objective.may_drop_demand:
        fits = 1 / np.maximum(utilization, 1)
        loads, admitted = _spread(hops, demands, fits, np.unique(np.append(fits, 1)))
        value = (demands * admitted).sum() / total if total else 1
        candidates = [1.0 * (utilization > level) for level in (np.inf, 4, 2, 1)]
    else:
        relative = utilization / (value or 1)
        candidates = [np.exp(sharpness * (relative - 1)) / capacity for sharpness in _SHARPNESS]

    def bound(prices: np.ndarray) -> float:
        cheapest, worth = _cheapest(hops, prices), capacity @ prices
        if objective.may_drop_demand:
            return (worth + (demands * np.maximum(1 - cheapest, 0)).sum()) / total if total else 1
        return (demands * cheapest).sum() / (worth or 1)

    best = max(candidates, key=lambda prices: objective.sign * bound(prices))
    all_loads, all_prices = (np.bincount(original, x, network.num_links) for x in (loads, best))
    routable = hops.fanout.T[np.ix_(ranks, ranks)] > 0
    return Flow(all_loads, routable, float(value), all_prices, float(bound(best)))


@kernel
def _count_paths(hops: NextHops) -> np.ndarray:
    graph, counts = hops.graph, np.eye(len(hops.order))
    for target, order in enumerate(hops.order):
        for node in order:
            for link in range(graph.first_link[node], graph.first_link[node + 1]):
                if hops.taken[target, link]:
                    counts[target, node] += counts[target, graph.head[link]]
    return counts


@kernel
def _walk(
    hops: NextHops, counts: np.ndarray, pairs: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    graph = hops.graph
    lengths, shares = np.zeros((len(pairs), k), np.int32), np.zeros((len(pairs), k))
    links = [np.int32(0)][:0]
    for row in range(len(pairs)):
        source, target = pairs[row, 0], pairs[row, 1]
        for slot in range(counts[target, source]):
            node, skip, share = source, slot, 1.0
            while node != target:
                link = graph.first_link[node]
                while not hops.taken[target, link] or skip >= counts[target, graph.head[link]]:
                    skip -= counts[target, graph.head[link]] * hops.taken[target, link]
                    link += 1
                links.append(np.int32(link))
                lengths[row, slot] += 1
                node, share = graph.head[link], share / hops.fanout[target, node]
            shares[row, slot] = share
    return lengths, shares, np.array(links)


@kernel
def _spread(
    hops: NextHops, demands: np.ndarray, fits: np.ndarray, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Loads and [target, source] admitted shares, with each path cut to the least of its `fits`.

    That least is a sum over the rising `levels` that `fits` takes: each adds its step to the paths
    whose links all reach it.
    """
    graph, size = hops.graph, len(demands)
    reached = np.searchsorted(levels, fits) + 1
    loads, admitted = np.zeros(len(fits)), np.zeros((size, size))
    for target, order in enumerate(hops.order):
        arrives, carried = np.zeros((size, len(levels))), np.zeros((size, len(levels)))
        for level in range(len(levels)):
            arrives[target, level] = levels[level] - (levels[level - 1] if level else 0.0)
        for node in order:
            for link in range(graph.first_link[node], graph.first_link[node + 1]):
                for level in range(reached[link] * hops.taken[target, link]):
                    arrives[node, level] += (
                        arrives[graph.head[link], level] / hops.fanout[target, node]
                    )
            admitted[target, node] = arrives[node].sum() * (node != target)
        for node in order[::-1]:
            for link in range(graph.first_link[node], graph.first_link[node + 1]):
                for level in range(reached[link] * hops.taken[target, link]):
                    sent = (carried[node, level] + demands[target, node]) / hops.fanout[
                        target, node
                    ]
                    carried[graph.head[link], level] += sent
                    loads[link] += sent * arrives[graph.head[link], level]
    return loads, admitted


@kernel
def _cheapest(hops: NextHops, prices: np.ndarray) -> np.ndarray:
    """[target, source] The price of the cheapest shortest path; 0 where there is none."""
    graph, cheapest = hops.graph, np.zeros(hops.order.shape)
    for target, order in enumerate(hops.order):
        for node in order:
            least = np.inf if hops.fanout[target, node] else 0.0
            for link in range(graph.first_link[node], graph.first_link[node + 1]):
                if hops.taken[target, link]:
                    least = min(least, prices[link] + cheapest[target, graph.head[link]])
            cheapest[target, node] = least
    return cheapest
