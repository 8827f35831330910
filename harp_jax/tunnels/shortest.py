"""The K shortest loop-free paths of a pair: Yen's algorithm, with searches put off until needed.

A candidate stands for all paths that follow an accepted one up to a node and leave it by a link
that no accepted path with that beginning takes. It is queued by the length it would have if it took
the best such link and then followed the shortest-path tree. That path usually has no loop; only
where it has one does a real search run.
"""

import heapq

import numpy as np

from harp_jax.tunnels.graph import Graph, Tree, cheapest_path, kernel


@kernel
def _follow_tree(graph: Graph, tree: Tree, usable: np.ndarray, node: int, path: np.ndarray) -> int:
    """Writes the tree's path from `node`. Returns its hops, or -1 if it meets an unusable node."""
    hops = 0
    while node != tree.target:
        path[hops] = tree.choices[graph.first_link[node]]
        node = graph.head[path[hops]]
        hops += 1
        if not usable[node]:
            return -1
    return hops


@kernel
def _bar_taken(
    graph: Graph,
    cost: np.ndarray,
    paths: np.ndarray,
    parents: np.ndarray,
    branches: np.ndarray,
    path: int,
    position: int,
    barred: bool,
) -> None:
    """Bars, or frees, the links that accepted paths take after `position` links of this one."""
    while path >= 0:
        link = paths[path, position]
        cost[link] = np.inf if barred else graph.length[link]
        path = parents[path] if branches[path] == position else -1


@kernel
def shortest_paths(
    graph: Graph,
    tree: Tree,
    cost: np.ndarray,
    usable: np.ndarray,
    source: int,
    paths: np.ndarray,
    hops: np.ndarray,
) -> int:
    """Fills `paths` [K, nodes] and the zeroed `hops` [K], shortest first. Returns their number.

    `cost` and `usable` are scratch space, and are left as they were found.
    """
    tail, head, detour = graph.tail, graph.head, tree.detour
    hops[0] = _follow_tree(graph, tree, usable, source, paths[0])
    # Path i follows path parents[i] for its first branches[i] links.
    parents, branches = np.full(len(hops), -1), np.full(len(hops), 0)
    # (total detour, whether that is only a bound, path left, position, best other link)
    queue = [(0.0, True, 0, 0, 0)][:0]
    for count in range(1, len(hops)):
        newest, before = count - 1, 0.0
        for position in range(hops[newest]):
            node = tail[paths[newest, position]]
            usable[node] = False
            if position >= branches[newest]:
                _bar_taken(graph, cost, paths, parents, branches, newest, position, True)
                for link in tree.choices[graph.first_link[node] : graph.first_link[node + 1]]:
                    if cost[link] < np.inf and usable[head[link]]:
                        heapq.heappush(queue, (before + detour[link], True, newest, position, link))
                        break
                _bar_taken(graph, cost, paths, parents, branches, newest, position, False)
            before += detour[paths[newest, position]]
        for position in range(hops[newest]):
            usable[tail[paths[newest, position]]] = True

        while not hops[count]:
            if not queue:
                return count
            total, is_bound, parent, position, link = heapq.heappop(queue)
            for earlier in range(position + 1):
                paths[count, earlier] = paths[parent, earlier]
                usable[tail[paths[parent, earlier]]] = False
            suffix = paths[count, position:]
            suffix[0] = link
            found = 1 + _follow_tree(graph, tree, usable, head[link], suffix[1:])
            if not found:
                _bar_taken(graph, cost, paths, parents, branches, parent, position, True)
                found, excess = cheapest_path(
                    graph, cost, tree.distance, usable, tail[link], tree.target, suffix
                )
                _bar_taken(graph, cost, paths, parents, branches, parent, position, False)
                total += excess[tree.target] - detour[link] if is_bound else 0.0
                if found and queue and total > queue[0][0]:
                    heapq.heappush(queue, (total, False, parent, position, link))
                    found = 0
            for earlier in range(position + 1):
                usable[tail[paths[parent, earlier]]] = True
            if found:
                parents[count], branches[count], hops[count] = parent, position, position + found
    return len(hops)
