"""Generated networks, and answers computed without the package's operators."""

import functools
from itertools import pairwise

import networkx as nx
import numpy as np
from scipy import optimize

from harp_jax.network import Network
from harp_jax.tunnels.search import find_tunnels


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


def audit(document, network, demands, capacities=None):
    """Recomputes a routing file's loads, value and bound from its paths and prices, in float64."""
    capacities = network.capacities if capacities is None else capacities
    prices = np.array([link["price"] for link in document["links"]])
    assert (prices >= 0).all()
    loads, admitted, paid, surplus = np.zeros(network.num_links), 0.0, 0.0, 0.0
    mlu, total = document["objective"] == "mlu", demands.sum() - demands.trace()
    for route in document["routes"]:
        demand = demands[network.node_index(route["source"]), network.node_index(route["target"])]
        assert route["demand"] == demand
        costs, shares = [], [tunnel["share"] for tunnel in route["tunnels"]]
        for tunnel in route["tunnels"]:
            links = [network.link_indices[hop] for hop in pairwise(tunnel["path"])]
            assert capacities[links].all()
            loads[links] += demand * tunnel["share"]
            costs.append(prices[links].sum())
        assert min(shares) >= 0
        assert abs(sum(shares) - 1) < 1e-12 if mlu else sum(shares) < 1 + 1e-12
        admitted += demand * sum(shares)
        paid, surplus = paid + demand * min(costs), surplus + demand * max(1 - min(costs), 0)
    listed = sum(entry["demand"] for entry in document["routes"] + document["unroutable"])
    np.testing.assert_allclose(listed, total, 1e-12)
    np.testing.assert_allclose([link["load"] for link in document["links"]], loads, 1e-9)
    busiest = (loads[capacities > 0] / capacities[capacities > 0]).max(initial=0)
    if mlu:
        value, bound = busiest, paid / (capacities @ prices) if paid else 0
    else:
        assert busiest <= 1 + 1e-12
        value, bound = (
            (admitted / total, (capacities @ prices + surplus) / total) if total else (1, 1)
        )
    np.testing.assert_allclose([document["value"], document["bound"]], [value, bound], 1e-9)
    return value, bound


def hard_instance(seed):
    """Tunnels, a matrix and capacities, with the traits that make first-order methods stumble.

    Forty seeds in a row share a network, and so its compiled code.
    """
    family = seed // 40 % 15
    size, extra_links, k, rule = [
        (9, 8, 4, "resilient"),
        (7, 0, 2, "shortest"),
        (12, 14, 8, "shortest"),
        (10, 9, 1, "shortest"),
        (14, 9, 3, "disjoint"),
    ][family % 5]
    tunnels = _tunnels(family, size, extra_links, k, rule)
    network, random = tunnels.network, np.random.default_rng(seed)
    capacities = random.choice([1, 10, 1e4]) ** random.random(network.num_links)
    demands = random_demands(seed, network) ** random.choice([0, 1, 3]) * (1 - np.eye(size))
    demands *= random.random(demands.shape) < random.choice([0.3, 1])
    if random.random() < 0.25:
        routed = random.random(tunnels.hops.shape) ** 3 * demands[tuple(tunnels.pairs.T)][:, None]
        on_hops = np.repeat(routed.ravel(), tunnels.hops.ravel())
        fitted = np.bincount(tunnels.links_of(tunnels.hops > 0), on_hops, network.num_links)
        capacities = np.maximum(fitted, 1e-4 * fitted.max())
    demands *= np.median(capacities) / (demands.sum() / size or 1) * 10 ** random.uniform(-1.5, 1.5)
    if random.random() < 0.25:
        demands[tuple(random.choice(size, 2, replace=False))] = 1e6 * demands.max()
    capacities *= random.random(network.num_links) > random.choice([0, 0.15])
    unit = 10.0 ** random.integers(-6, 13)
    return tunnels, demands * unit, capacities * unit


@functools.cache
def _tunnels(seed, size, extra_links, k, rule):
    network = random_network(seed, size, extra_links, directed=seed % 2 == 1)
    return find_tunnels(network, k, rule)
