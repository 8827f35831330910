"""The graph as the Numba searches see it, and the one cheapest-path search that they share.

Nodes are numbered in name order and links by their ends, so ties never depend on a file's order.
"""

import heapq
from typing import NamedTuple

import networkx as nx
import numba
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from harp_jax.network import Network

kernel = numba.njit(cache=True, nogil=True)

# Every step must bring a path strictly closer, so a link of length 0 counts as this share of the
# longest one.
_LEAST_LENGTH = 1e-7


class Graph(NamedTuple):
    """The live links of a network. Arc `e` is link `e`, and arc `links + e` runs back along it."""

    original: np.ndarray  # [links] The link's index in the network.
    length: np.ndarray  # [links]
    opposite: np.ndarray  # [links] The link the other way, or the link itself if there is none.
    block: np.ndarray  # [links] The link's biconnected component, directions ignored.
    first_link: np.ndarray  # [nodes + 1] Node v's links are first_link[v] to first_link[v + 1].
    tail: np.ndarray  # [arcs]
    head: np.ndarray  # [arcs]
    arcs: np.ndarray  # [arcs] Arc indices, grouped by tail.
    first_arc: np.ndarray  # [nodes + 1] Node v's share of `arcs`.


class Tree(NamedTuple):
    """The shortest paths from every node to one target."""

    target: int
    distance: np.ndarray  # [nodes]
    detour: np.ndarray  # [links] How much longer the best path becomes by taking this link.
    choices: np.ndarray  # [links] Each node's links, least detour first.


def build_graph(network: Network, capacities: np.ndarray, metric: str) -> Graph:
    lengths = network.link_lengths(metric)
    lengths = np.maximum(lengths, _LEAST_LENGTH * (lengths.max() or 1.0))
    size, ranks = network.num_nodes, network.name_ranks
    ends = ranks[network.sources] * size + ranks[network.targets]
    original = np.argsort(ends)
    original = original[capacities[original] > 0]
    ends = ends[original]
    source, target = np.divmod(ends, size)
    reversed_ends = target * size + source
    opposite = np.where(
        np.isin(reversed_ends, ends), np.searchsorted(ends, reversed_ends), np.arange(len(ends))
    )
    tail, head = np.concatenate([source, target]), np.concatenate([target, source])
    arcs = np.argsort(tail, kind="stable")
    first_link, first_arc = (np.searchsorted(x, np.arange(size + 1)) for x in (source, tail[arcs]))
    length, block = lengths[original], _blocks(source, target)
    return Graph(original, length, opposite, block, first_link, tail, head, arcs, first_arc)


def _blocks(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    links = list(zip(sources.tolist(), targets.tolist(), strict=True))
    components = enumerate(nx.biconnected_component_edges(nx.Graph(links)))
    block = {frozenset(edge): number for number, edges in components for edge in edges}
    return np.array([block[frozenset(link)] for link in links], np.int64)


def is_symmetric(graph: Graph) -> bool:
    """Whether every link has an opposite of the same length."""
    has_opposite = graph.opposite != np.arange(len(graph.opposite))
    return bool((has_opposite & (graph.length == graph.length[graph.opposite])).all())


def distances_to(graph: Graph, targets: np.ndarray) -> np.ndarray:
    """[targets, nodes] The length of the shortest path from each node; inf where none exists."""
    size, links = len(graph.first_link) - 1, len(graph.length)
    matrix = sparse.csr_array((graph.length, graph.head[:links], graph.first_link), (size, size))
    return csgraph.dijkstra(matrix.T, indices=targets)


def build_tree(graph: Graph, target: int, distance: np.ndarray) -> Tree:
    links = len(graph.length)
    tail, head = graph.tail[:links], graph.head[:links]
    here = np.where(np.isfinite(distance), distance, 0.0)
    detour = np.maximum(graph.length + distance[head] - here[tail], 0.0)
    # Every path leaves a block at the node nearest the target, so a link from that node back into
    # the block only leads to a loop. Searches would visit the whole block to find that out.
    nearest = np.full(links, np.inf)
    np.minimum.at(nearest, graph.block, np.minimum(distance[tail], distance[head]))
    detour[distance[tail] == nearest[graph.block]] = np.inf
    return Tree(int(target), distance, detour, np.lexsort((detour, tail)))


@kernel
def cheapest_path(
    graph: Graph,
    cost: np.ndarray,
    potential: np.ndarray,
    usable: np.ndarray,
    source: int,
    target: int,
    path: np.ndarray,
) -> tuple[int, np.ndarray]:
    """A* over the arcs of finite `cost` and the `usable` nodes. Writes the arcs to `path`.

    Args:
        potential: [nodes] A consistent lower bound on the cost to reach the target.

    Returns:
        The number of arcs, 0 if no path exists, and for each node by how much a path through it
        is known to exceed the source's potential.
    """
    excess = np.full(len(potential), np.inf)
    entered_by = np.empty(len(potential), np.int64)
    excess[source] = 0.0
    queue = [(0.0, 0.0, source)]
    while queue:
        reached, _, node = heapq.heappop(queue)
        if node == target:
            break
        if reached > excess[node]:
            continue
        for index in range(graph.first_arc[node], graph.first_arc[node + 1]):
            arc = graph.arcs[index]
            head = graph.head[arc]
            through = reached + max(cost[arc] + potential[head] - potential[node], 0.0)
            if through < excess[head] and usable[head]:
                excess[head], entered_by[head] = through, arc
                heapq.heappush(queue, (through, potential[head], head))
    if excess[target] == np.inf:
        return 0, excess
    hops, node = 0, target
    while node != source:
        hops, node = hops + 1, graph.tail[entered_by[node]]
    node = target
    for position in range(hops - 1, -1, -1):
        path[position] = entered_by[node]
        node = graph.tail[entered_by[node]]
    return hops, excess
