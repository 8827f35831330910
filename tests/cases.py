"""Generated networks, and answers computed without the package's operators."""

from itertools import pairwise

import networkx as nx
import numpy as np
from scipy import optimize

from harp_jax.network import Network


def random_graph(seed, size=8, extra_links=5, *, directed=False, spread=10):
    """A tree plus extra links, with a `capacity` and a `weight` on each."""
    random = np.random.default_rng(seed)
    graph = nx.Graph((f"n{node}", f"n{random.integers(node)}") for node in range(1, size))
    graph.add_edges_from(
        [f"n{node}" for node in random.choice(size, 2, replace=False)] for _ in range(extra_links)
    )
    if directed:
        graph = graph.to_directed()
        graph.remove_edges_from([link for link in list(graph.edges) if random.random() < 0.15])
    for _, _, link in graph.edges(data=True):
        link.update(capacity=spread ** random.random(), weight=int(random.integers(1, 9)))
    return graph


def random_network(seed, size=8, extra_links=5, **options):
    return Network.from_networkx(random_graph(seed, size, extra_links, **options))


def random_demands(seed, network, *count):
    size = network.num_nodes
    return np.random.default_rng(seed).lognormal(size=(*count, size, size)) * (1 - np.eye(size))


def optimum(tunnels, demands, objective, capacities=None, *, hops_within=None):
    """The optimal value by a dense LP over flows, or the least mean hops within an MLU."""
    network = tunnels.network
    capacities = network.capacities if capacities is None else capacities
    columns, owners, wanted = [], [], []
    for source, target in np.argwhere(demands > 0):
        paths = tunnels.paths(network.nodes[source], network.nodes[target])
        paths = [[network.link_indices[hop] for hop in pairwise(path)] for path in paths]
        live = [path for path in paths if capacities[path].all()]
        columns += [np.bincount(path, minlength=network.num_links) for path in live]
        owners += [len(wanted)] * len(live)
        wanted += [demands[source, target]] * bool(live)
    if not columns:
        return 0.0
    up = capacities > 0
    unit = np.median(capacities[up] if objective == "max_flow" else wanted)
    crosses, wanted = np.array(columns).T[up], np.array(wanted) / unit
    sums = np.eye(len(wanted))[owners].T
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    if hops_within is not None:
        limits = hops_within * capacities[up] / unit
        result = optimize.linprog(crosses.sum(0), crosses, limits, sums, wanted, options=tight)
        return result.fun / wanted.sum()
    if objective == "max_flow":
        rows, limits = np.vstack([crosses, sums]), np.append(capacities[up] / unit, wanted)
        result = optimize.linprog(-np.ones(len(owners)), rows, limits, options=tight)
        return -result.fun * unit / (demands.sum() - demands.trace())
    capacity_unit = np.median(capacities[up])
    result = optimize.linprog(
        np.append(np.zeros(len(owners)), 1),
        np.column_stack([crosses, -capacities[up] / capacity_unit]),
        np.zeros(len(crosses)),
        np.column_stack([sums, np.zeros(len(sums))]),
        wanted,
        options=tight,
    )
    return result.fun * unit / capacity_unit
