"""Finds the tunnels of every pair."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike

from harp_jax import cache
from harp_jax.errors import InputError
from harp_jax.memory import check_memory
from harp_jax.network import Network
from harp_jax.options import MAX_K, TUNNEL_RULES, check_choice
from harp_jax.progress import Stage, stage
from harp_jax.tunnels.disjoint import disjoint_paths, make_resilient
from harp_jax.tunnels.graph import (
    Graph,
    Tree,
    build_graph,
    build_tree,
    distances_to,
    is_symmetric,
    kernel,
)
from harp_jax.tunnels.paths import Tunnels, check_size, run_starts
from harp_jax.tunnels.shortest import shortest_paths

_BYTES_PER_SLOT, _BYTES_PER_HOP = 50, 12  # At the peak of a search.


def find_tunnels(
    network: Network,
    k: int = 8,
    rule: str = "resilient",
    *,
    metric: str = "hops",
    capacities: ArrayLike | None = None,
    pairs: np.ndarray | None = None,
    progress: bool = False,
) -> Tunnels:
    """Finds up to `k` tunnels for each connected pair, shortest first.

    Ties break by node name. Where links and lengths are the same both ways, the tunnels from B to
    A are those from A to B, reversed.

    Args:
        network: The network to search.
        k: The most tunnels that a pair gets.
        rule: `shortest` gives the k shortest loop-free paths. `resilient` replaces the last one
            or two where needed, until they share only links that the pair cannot avoid.
            `disjoint` gives as many link-disjoint paths as exist, of least total length.
        metric: `hops`, or the link attribute that measures length.
        capacities: [links] In place of the network's own. Links of capacity 0 are not used.
        pairs: [pairs, 2] Node indices of the only pairs to search; by default all.
        progress: Whether to show progress on standard error.
    """
    check_choice("tunnel rule", rule, TUNNEL_RULES)
    if not 1 <= k <= MAX_K:
        raise InputError(f"k is {k}; ask for 1 to {MAX_K} tunnels per pair")
    count = network.num_nodes * (network.num_nodes - 1) if pairs is None else len(pairs)
    check_size(count, k)
    capacities, entry = network.checked_capacities(capacities), None
    with stage("Finding tunnels", shown=progress) as searching:
        # A search for some pairs, as after a failure, is quick and seldom repeated.
        if pairs is None:
            links = network.sources, network.targets, capacities > 0, network.link_lengths(metric)
            entry = cache.entry_for(network.name_ranks, *links, k, rule)
        if (arrays := cache.load(entry)) is None:
            graph = build_graph(network, capacities, metric)
            _check_memory(graph, count, k, rule)
            arrays = _search(graph, network.name_ranks, pairs, k, rule, searching)
            cache.store(entry, arrays)
    return Tunnels(network, **arrays, metric=metric)


def _check_memory(graph: Graph, pairs: int, k: int, rule: str) -> None:
    """Judges the tunnels' hops by those of the shortest paths to a few targets."""
    nodes, links = len(graph.first_link) - 1, len(graph.length)
    sample = np.arange(0, nodes, nodes // 16 + 1)
    hops = distances_to(graph._replace(length=np.ones(links)), sample)
    each = min(k, max(links / nodes, 1)) if rule == "disjoint" else k
    total = pairs * each * np.where(np.isfinite(hops), hops, 0).mean()
    check_memory(
        _BYTES_PER_SLOT * pairs * k + _BYTES_PER_HOP * total,
        f"finding {k} tunnels for each of {pairs:,} pairs",
        "lower --k, or give your own --tunnels",
    )


def _search(
    graph: Graph, ranks: np.ndarray, pairs: np.ndarray | None, k: int, rule: str, searching: Stage
) -> dict[str, np.ndarray]:
    """The arrays of `Tunnels`."""
    size = len(ranks)
    distances = distances_to(graph, np.arange(size))
    wanted = np.isfinite(distances) & ~np.eye(size, dtype=bool)  # [target, source]
    if pairs is not None:
        listed = np.zeros_like(wanted)
        listed[ranks[pairs[:, 1]], ranks[pairs[:, 0]]] = True
        wanted &= listed
    symmetric = is_symmetric(graph)
    searched = np.tril(wanted | wanted.T) if symmetric else wanted

    def search(target: int) -> tuple[np.ndarray, ...]:
        tree = build_tree(graph, target, distances[target])
        sources = np.flatnonzero(searched[target])
        return _search_target(graph, tree, sources, k, rule == "disjoint", rule == "resilient")

    found, searching.total = [], int(searched.sum())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for result in pool.map(search, range(size)):
            found.append(result)
            searching.done += len(result[0])
    hops, lengths, links = map(np.concatenate, zip(*found, strict=True))
    del found

    hops = hops.astype(np.int32)
    by_length = np.argsort(lengths, axis=1, kind="stable")
    starts, hops = (np.take_along_axis(x, by_length, 1) for x in (run_starts(hops), hops))
    rows = np.zeros((size, size), np.int64)
    rows[searched] = np.arange(len(hops))
    original = graph.original.astype(np.int32)
    runs = [original[links]]
    if symmetric:
        rows.T[searched] = len(hops) + np.arange(len(hops))
        runs.append(original[graph.opposite][links[::-1]])
        starts = np.concatenate([starts, 2 * len(links) - starts - hops])
        hops = np.concatenate([hops, hops])
    pairs = np.argwhere(wanted[np.ix_(ranks, ranks)].T)
    order = rows[ranks[pairs[:, 1]], ranks[pairs[:, 0]]]
    return {
        "pairs": pairs,
        "starts": starts[order],
        "hops": hops[order],
        "links": np.concatenate(runs),
    }


@kernel
def _search_target(
    graph: Graph, tree: Tree, sources: np.ndarray, k: int, disjoint: bool, resilient: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns hops and lengths, both [sources, k], and the paths' links end to end."""
    size = len(tree.distance)
    cost, penalty = np.full(len(graph.head), np.inf), 0.0
    for link, length in enumerate(graph.length):
        cost[link] = length if tree.detour[link] < np.inf else np.inf
        penalty += 2 * length
    usable = np.full(size, True)
    paths = np.empty((k, size), np.int64)
    hops = np.zeros((len(sources), k), np.int64)
    lengths = np.full((len(sources), k), np.inf)
    links, used = np.empty(k * size, np.int32), 0
    for row, source in enumerate(sources):
        if disjoint:
            count = disjoint_paths(graph, tree, cost, usable, source, paths, hops[row], np.inf)
        else:
            count = shortest_paths(graph, tree, cost, usable, source, paths, hops[row])
            if resilient and count == k > 1:
                make_resilient(graph, tree, cost, usable, source, paths, hops[row], penalty)
        if used + k * size > len(links):
            links = np.concatenate((links, links))
        for slot in range(count):
            lengths[row, slot] = 0.0
            for link in paths[slot, : hops[row, slot]]:
                lengths[row, slot] += graph.length[link]
                links[used] = link
                used += 1
    return hops, lengths, links[:used].copy()
