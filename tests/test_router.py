import itertools

import networkx as nx
import numpy as np
import pytest
from cases import audit, optimum, random_demands, random_graph, random_network

import harp_jax as harp
from harp_jax.solvers import ecmp

objectives = pytest.mark.parametrize("objective", ["mlu", "max_flow"])
methods = pytest.mark.parametrize("method", ["auto", "pdhg", "highs", "scs", "ecmp"])


@pytest.fixture(scope="module")
def tunnels():
    """Two islands, one of them a tree whose pairs have a single tunnel."""
    graph = nx.union(random_graph(2, 6, 7), nx.path_graph("xyz"))
    return harp.find_tunnels(harp.Network.from_networkx(graph, default_capacity=50), 3)


@objectives
@pytest.mark.parametrize(("method", "tolerance"), [("highs", 1e-7), ("scs", 1e-3)])
@pytest.mark.parametrize("unit", [1e-6, 1e12])
def test_lp_solvers_reach_and_prove_the_optimum(tunnels, objective, method, tolerance, unit):
    network = tunnels.network
    demands = random_demands(0, network) * unit
    capacities = harp.capacities_after(network, [":".join(network.links[0])]) * unit
    routing = harp.Router(network, tunnels, method, objective).route(demands, capacities=capacities)
    proven = audit(routing.to_dict(), network, demands, capacities)
    np.testing.assert_allclose(proven, optimum(tunnels, demands, objective, capacities), tolerance)


@objectives
@methods
def test_demand_with_no_tunnel_is_reported(tunnels, objective, method):
    network = tunnels.network
    routing = harp.Router(network, tunnels, method, objective).route(np.full((9, 9), 1e-3))
    audit(routing.to_dict(), network, routing.demands)
    assert routing.unrouted == pytest.approx(36 / 72)
    assert len(routing.to_dict()["unroutable"]) == 36
    if objective == "max_flow":
        assert routing.value == pytest.approx(0.5, rel=1e-3)


@objectives
@methods
def test_no_demand_and_no_live_link_have_defined_answers(tunnels, objective, method):
    network = tunnels.network
    router = harp.Router(network, tunnels, method, objective)
    idle = router.route(np.zeros((9, 9)))
    audit(idle.to_dict(), network, np.zeros((9, 9)))
    assert (idle.value, idle.gap, idle.unrouted) == (float(objective == "max_flow"), 0, 0)
    dark = router.route(np.ones((9, 9)), capacities=np.zeros(network.num_links))
    assert (dark.value, dark.gap, dark.unrouted) == (0, 0, 1)
    assert dark.to_dict()["routes"] == []


@objectives
def test_a_stack_equals_its_matrices_one_by_one(tunnels, objective):
    network = tunnels.network
    series = random_demands(1, network, 70) * np.geomspace(0.02, 2, 70)[:, None, None]
    router = harp.Router(network, tunnels, "auto", objective)
    stack = router.route(series)
    assert stack.splits.shape == (70, tunnels.num_pairs, 3)
    assert (stack.gap <= 1e-3).all()
    np.testing.assert_allclose(stack.value, [router.route(x).value for x in series], 1e-3)
    for document, matrix in zip(stack.to_dict(), series, strict=True):
        audit(document, network, matrix)


def test_later_changes_to_the_inputs_alter_no_routing(tunnels):
    network = tunnels.network
    demands, capacities = random_demands(0, network), network.capacities.copy()
    router = harp.Router(network, tunnels, "ecmp")
    routing, expected = (router.route(demands, capacities=capacities) for _ in range(2))
    expected = expected.to_dict()
    demands *= 3
    capacities /= 2
    assert routing.to_dict() == expected
    assert router.route(demands, capacities=capacities).value == pytest.approx(6 * routing.value)


def test_ecmp_splits_at_each_hop_not_among_paths():
    graph = nx.DiGraph(["sa", "sb", "ac", "ad", "bd", "ct", "dt"])
    network = harp.Network.from_networkx(graph, default_capacity=1)
    router = harp.Router(network, harp.find_tunnels(network, 1), "ecmp")

    def shares(*failures):
        routing = router.route(np.ones((6, 6)), capacities=harp.capacities_after(network, failures))
        (route,) = (x for x in routing.routes() if (x["source"], x["target"]) == ("s", "t"))
        return {"".join(tunnel["path"]): tunnel["share"] for tunnel in route["tunnels"]}

    assert shares() == {"sact": 0.25, "sadt": 0.25, "sbdt": 0.5}
    assert shares("a:d") == {"sact": 0.5, "sbdt": 0.5}


@objectives
@pytest.mark.parametrize(("seed", "metric"), [(0, "hops"), (1, "weight")])
def test_ecmp_gives_the_same_loads_without_listing_paths(monkeypatch, objective, seed, metric):
    graph = random_graph(seed, 12, 14, directed=True)
    network = harp.Network.from_networkx(graph)
    tunnels, demands = harp.find_tunnels(network, 1, metric=metric), random_demands(seed, network)
    listed = harp.Router(network, tunnels, "ecmp", objective).route(demands)
    for a, b in itertools.permutations(graph, 2):
        paths = nx.all_shortest_paths(graph, a, b, metric) if nx.has_path(graph, a, b) else []
        assert sorted(listed.tunnels.paths(a, b)) == sorted(paths)
    monkeypatch.setattr(ecmp, "MAX_LISTED_SLOTS", 0)
    unlisted = harp.Router(network, tunnels, "ecmp", objective).route(demands)
    assert unlisted.tunnels is None
    assert (unlisted.value, unlisted.unrouted) == pytest.approx((listed.value, listed.unrouted))
    claimed = unlisted.to_dict() | {"routes": listed.to_dict()["routes"]}
    audit(claimed, network, demands)


def test_a_method_without_prices_gets_a_tight_bound():
    network = random_network(0, 12, 14)
    demands = random_demands(0, network)
    routing = harp.Router(network, harp.find_tunnels(network, 1), "ecmp").route(demands)
    assert routing.bound == pytest.approx(optimum(routing.tunnels, demands, "mlu"), rel=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.route(np.ones((3, 3))), r"needs \[9, 9\]"),
        (lambda r: r.route(np.full((9, 9), np.nan)), "is nan"),
        (lambda r: r.route(-np.ones((2, 9, 9))), "in matrix 0 is -1"),
        (lambda r: r.route(np.ones((9, 9)), capacities=[1]), "one for each"),
        (lambda r: r.route(np.ones((9, 9)), capacities=-r.network.capacities), "capacity of link"),
        (
            lambda r: harp.Router(r.network, r.tunnels, "highs", checkpoint="x"),
            "uses no checkpoint",
        ),
        (lambda r: harp.Router(r.network, r.tunnels, "gurobi"), "choose from"),
        (lambda r: harp.Router(r.network, r.tunnels, gap=float("nan")), "gap is nan"),
        (lambda r: harp.Router(random_network(0), r.tunnels), "another network"),
    ],
)
def test_bad_arguments_are_refused(tunnels, call, message):
    with pytest.raises(harp.InputError, match=message):
        call(harp.Router(tunnels.network, tunnels))
