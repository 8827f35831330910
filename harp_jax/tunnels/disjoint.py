"""Paths that share as few links as possible, by Suurballe's augmenting-path search.

In each function `cost` and `usable` are scratch space, and are left as they were found.
"""

import numpy as np

from harp_jax.tunnels.graph import Graph, Tree, cheapest_path, kernel


@kernel
def _add_flow(
    graph: Graph, cost: np.ndarray, flow: np.ndarray, link: int, change: int, penalty: float
) -> None:
    """Changes a link's flow, and prices one more unit along it and one unit taken back."""
    flow[link] += change
    length = graph.length[link]
    cost[link] = length + (penalty if flow[link] else 0.0)
    refund = length + (penalty if flow[link] > 1 else 0.0)
    cost[len(flow) + link] = -refund if flow[link] else np.inf


@kernel
def disjoint_paths(
    graph: Graph,
    tree: Tree,
    cost: np.ndarray,
    usable: np.ndarray,
    source: int,
    paths: np.ndarray,
    hops: np.ndarray,
    penalty: float,
) -> int:
    """Fills `paths` and `hops` with paths of least total length, and returns their number.

    Using a link again costs `penalty`; if that is infinite, the paths are link-disjoint.
    """
    links, target = len(graph.length), tree.target
    wanted = len(hops)
    if penalty == np.inf:
        # A search that must fail would still visit the whole network.
        leaving = graph.first_link[source + 1] - graph.first_link[source]
        arcs = graph.first_arc[target + 1] - graph.first_arc[target]
        entering = arcs - (graph.first_link[target + 1] - graph.first_link[target])
        wanted = min(wanted, leaving, entering)
    flow = np.zeros(links, np.int8)
    potential = tree.distance.copy()
    count = 0
    while count < wanted:
        found, excess = cheapest_path(graph, cost, potential, usable, source, target, paths[0])
        if not found:
            break
        for arc in paths[0, :found]:
            _add_flow(graph, cost, flow, arc % links, 1 if arc < links else -1, penalty)
        for node in range(len(potential)):
            potential[node] += max(excess[target] - excess[node], 0.0)
        count += 1
    for slot in range(count):
        node, hops[slot] = source, 0
        while node != target:
            choice = graph.first_link[node]
            while not flow[tree.choices[choice]]:
                choice += 1
            link = tree.choices[choice]
            _add_flow(graph, cost, flow, link, -1, penalty)
            paths[slot, hops[slot]] = link
            node = graph.head[link]
            hops[slot] += 1
    return count


@kernel
def _shared_links(graph: Graph, paths: np.ndarray, hops: np.ndarray) -> np.ndarray:
    """The links that every path crosses, in either direction: a link fails both ways."""
    crossings = np.zeros(len(graph.length), np.int16)
    for slot in range(len(hops)):
        for link in paths[slot, : hops[slot]]:
            crossings[min(link, graph.opposite[link])] += 1
    shared, count = np.empty(hops[0], np.int64), 0
    for link in paths[0, : hops[0]]:
        if crossings[min(link, graph.opposite[link])] == len(hops):
            shared[count] = link
            count += 1
    return shared[:count]


@kernel
def make_resilient(
    graph: Graph,
    tree: Tree,
    cost: np.ndarray,
    usable: np.ndarray,
    source: int,
    paths: np.ndarray,
    hops: np.ndarray,
    penalty: float,
) -> None:
    """Replaces the last one or two of K >= 2 paths, until they share only unavoidable links.

    `penalty` must exceed the length of any two paths.
    """
    shared = len(_shared_links(graph, paths, hops))
    if not shared:
        return
    kept = len(hops) - 1
    to_avoid = _shared_links(graph, paths[:kept], hops[:kept])
    avoiding = cost.copy()
    for link in to_avoid:
        for way in (link, graph.opposite[link]):
            avoiding[way] = cost[way] + penalty
    bypass = np.empty_like(paths[0])
    bypass_hops, _ = cheapest_path(
        graph, avoiding, tree.distance, usable, source, tree.target, bypass
    )
    still_shared = 0
    for link in bypass[:bypass_hops]:
        still_shared += avoiding[link] > cost[link]

    if still_shared:
        # The kept paths can block every bypass although two paths that avoid each other exist.
        two, two_hops = np.empty_like(paths[:2]), np.empty_like(hops[:2])
        disjoint_paths(graph, tree, cost, usable, source, two, two_hops, penalty)
        if len(_shared_links(graph, two, two_hops)) < still_shared:
            for slot in range(2):
                _put(paths, hops, kept - slot, two[slot], two_hops[slot])
            return
    if still_shared < shared:
        _put(paths, hops, kept, bypass, bypass_hops)


@kernel
def _put(paths: np.ndarray, hops: np.ndarray, slot: int, path: np.ndarray, length: int) -> None:
    hops[slot] = length
    for position in range(length):
        paths[slot, position] = path[position]
