"""Cuts paths in two at busy nodes, so that the halves that they share are stored once."""

from typing import NamedTuple

import numpy as np

from harp_jax.network import Network
from harp_jax.tunnels.graph import kernel

_SAMPLE = 60_000


class Halves(NamedTuple):
    """Paths as two segments each. A segment is a run of the same `links` as the paths."""

    ids: np.ndarray  # [2, paths] The first and second segment; -1 for an empty half.
    first_hops: np.ndarray  # [paths]
    starts: np.ndarray  # [segments]
    hops: np.ndarray  # [segments]


def cut_in_two(network: Network, links: np.ndarray, starts: np.ndarray, hops: np.ndarray) -> Halves:
    """Cuts each run of `links` at its highest-ranked inner node, and merges equal halves."""
    random = np.random.default_rng(0)
    sample = np.arange(len(hops)) if len(hops) <= _SAMPLE else random.choice(len(hops), _SAMPLE)
    ranks = _rank_nodes(network, links, starts[sample], hops[sample])
    # A loop-free path is determined by its set of links, so a sum of random 64-bit codes names
    # it. Two of a million segments collide with a chance of 3e-8.
    codes = random.integers(2**64, size=network.num_links, dtype=np.uint64)
    first_hops, names = _cut(links, starts, hops, ranks[network.targets], codes)
    ids, examples = _number_distinct(names.ravel())
    is_second, path = np.divmod(examples, max(len(hops), 1))
    return Halves(
        ids.reshape(names.shape),
        first_hops,
        starts[path] + is_second * first_hops[path],
        np.where(is_second, hops[path] - first_hops[path], first_hops[path]),
    )


def _rank_nodes(
    network: Network, links: np.ndarray, starts: np.ndarray, hops: np.ndarray
) -> np.ndarray:
    """Greedy cover: the node inside the most paths that are not yet covered ranks highest."""
    inner = np.maximum(hops - 1, 0)
    path = np.repeat(np.arange(len(hops)), inner)
    first = np.cumsum(inner) - inner
    node = network.targets[links[starts[path] + np.arange(len(path)) - first[path]]]
    ranks = np.zeros(network.num_nodes, np.int64)
    for rank in range(network.num_nodes, 0, -1):
        if not len(node):
            break
        busiest = np.bincount(node).argmax()
        ranks[busiest] = rank
        uncovered = np.ones(len(hops), bool)
        uncovered[path[node == busiest]] = False
        remaining = uncovered[path]
        path, node = path[remaining], node[remaining]
    # Distinct ranks make all paths agree on where to cut, also at nodes that the sample missed.
    return ranks * network.num_nodes + network.name_ranks


@kernel
def _cut(
    links: np.ndarray, starts: np.ndarray, hops: np.ndarray, rank: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the hops of each path's first half, and both halves' names: 0 if empty."""
    first_hops = np.zeros(len(hops), np.int32)
    names = np.zeros((2, len(hops)), np.uint64)
    for path in range(len(hops)):
        best, total = -1, np.uint64(0)
        for position in range(hops[path]):
            link = links[starts[path] + position]
            total += codes[link]
            if position == 0 or (rank[link] > best and position < hops[path] - 1):
                best, first_hops[path], names[0, path] = rank[link], position + 1, total
        names[1, path] = total - names[0, path]
    return first_hops, names


@kernel
def _number_distinct(names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Numbers the non-zero names as they first appear, and returns where each did."""
    numbers, count = {np.uint64(0): -1}, 0
    ids = np.empty(len(names), np.int32)
    examples = np.empty(len(names), np.int64)
    for index, name in enumerate(names):
        ids[index] = numbers.get(name, count)
        if ids[index] == count:
            numbers[name], examples[count] = count, index
            count += 1
    return ids, examples[:count].copy()
