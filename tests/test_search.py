from itertools import islice, pairwise, permutations

import networkx as nx
import numpy as np
import pytest
from cases import random_graph
from hypothesis import given
from hypothesis import strategies as st

from harp_jax.errors import InputError
from harp_jax.failures import capacities_after, reconnected
from harp_jax.network import Network
from harp_jax.tunnels.search import find_tunnels

graphs = st.builds(
    random_graph,
    st.integers(0, 10**6),
    st.integers(3, 11),
    st.integers(0, 12),
    directed=st.booleans(),
).filter(lambda graph: graph.number_of_edges())
metrics = st.sampled_from(["hops", "weight"])


def length(graph, path, metric):
    return len(path) - 1 if metric == "hops" else nx.path_weight(graph, path, metric)


def unit_network(links):
    return Network.from_networkx(nx.Graph(links), default_capacity=1)


@given(graphs, st.integers(1, 9), metrics)
def test_shortest_lengths_equal_networkx(graph, k, metric):
    tunnels = find_tunnels(Network.from_networkx(graph), k, "shortest", metric=metric)
    for a, b in permutations(graph, 2):
        paths = tunnels.paths(a, b)
        expected = []
        if nx.has_path(graph, a, b):
            weight = None if metric == "hops" else metric
            expected = islice(nx.shortest_simple_paths(graph, a, b, weight), k)
        assert [length(graph, p, metric) for p in paths] == [
            length(graph, p, metric) for p in expected
        ]
        assert len({tuple(path) for path in paths}) == len(paths)
        assert all(nx.is_simple_path(graph, path) and path[-1] == b for path in paths)


@given(graphs, st.integers(1, 4), metrics)
def test_disjoint_paths_are_a_least_cost_flow(graph, k, metric):
    tunnels = find_tunnels(Network.from_networkx(graph), k, "disjoint", metric=metric)
    flow_graph = nx.DiGraph(graph)
    nx.set_edge_attributes(flow_graph, 1, "capacity")
    nx.set_edge_attributes(flow_graph, 1, "hops")
    for a, b in permutations(graph, 2):
        paths = tunnels.paths(a, b)
        links = [frozenset(hop) for path in paths for hop in pairwise(path)]
        assert len(links) == len(set(links))
        supplied = flow_graph.copy()
        supplied.add_edge("supply", a, capacity=k, hops=0, weight=0)
        flow = nx.max_flow_min_cost(supplied, "supply", b, weight=metric)
        assert len(paths) == flow["supply"][a]
        total = sum(length(graph, path, metric) for path in paths)
        assert total == nx.cost_of_flow(supplied, flow, metric)


@given(graphs, st.integers(2, 5), metrics)
def test_resilient_tunnels_share_only_unavoidable_links(graph, k, metric):
    network = Network.from_networkx(graph)
    resilient, shortest = (
        find_tunnels(network, k, rule, metric=metric) for rule in ("resilient", "shortest")
    )
    for a, b in permutations(graph, 2):
        paths = resilient.paths(a, b)
        assert len({tuple(path) for path in paths}) == len(shortest.paths(a, b))
        assert sum(path not in paths for path in shortest.paths(a, b)) <= 2
        assert all(nx.is_simple_path(graph, path) for path in paths)
        crossed = [{frozenset(hop) for hop in pairwise(path)} for path in paths]
        for u, v in set.intersection(*crossed) if crossed else []:
            assert not nx.has_path(nx.restricted_view(graph, [], [(u, v), (v, u)]), a, b)


@pytest.mark.parametrize("rule", ["disjoint", "resilient"])
def test_two_paths_are_found_where_the_shortest_blocks_every_other(rule):
    network = unit_network([*pairwise("sabt"), *pairwise("scdeb"), *pairwise("afght")])
    paths = find_tunnels(network, 2, rule).paths("s", "t")
    assert sorted(map("".join, paths)) == ["safght", "scdebt"]


@given(graphs, st.sampled_from(["shortest", "resilient", "disjoint"]), st.randoms())
def test_the_order_of_a_file_changes_no_tunnel(graph, rule, random):
    shuffled = type(graph)()
    shuffled.add_nodes_from(random.sample(list(graph), len(graph)))
    shuffled.add_edges_from(random.sample(list(graph.edges(data=True)), graph.number_of_edges()))
    first, second = (find_tunnels(Network.from_networkx(g), 3, rule) for g in (graph, shuffled))
    assert all(first.paths(*pair) == second.paths(*pair) for pair in permutations(graph, 2))


def test_links_of_length_zero_make_no_loop():
    graph = nx.complete_graph("abcd")
    nx.set_edge_attributes(graph, 0, "km")
    network = Network.from_networkx(graph, default_capacity=1)
    paths = find_tunnels(network, 8, metric="km").paths("a", "d")
    assert sorted(paths) == sorted(nx.all_simple_paths(graph, "a", "d"))


def test_a_stranded_pair_gets_new_tunnels_and_others_keep_theirs():
    network = unit_network([*pairwise("abcda"), "ae"])
    tunnels = find_tunnels(network, 1, "shortest")
    capacities = capacities_after(network, ["a:b", "e"])
    repaired = reconnected(tunnels, capacities, "shortest")
    assert repaired.paths("a", "b") == [list("adcb")]
    assert repaired.paths("c", "d") == tunnels.paths("c", "d")
    touches_e = (repaired.pairs == network.node_index("e")).any(1)
    np.testing.assert_array_equal(repaired.live(capacities).any(1), ~touches_e)


def test_failures_are_matched_against_names_that_hold_colons():
    network = unit_network([("r:1", "r:2"), ("r:2", "x=y")])
    assert capacities_after(network, ["r:1:r:2=0.25"]).tolist() == [0.25, 0.25, 1, 1]
    assert capacities_after(network, ["x=y"]).tolist() == [1, 1, 0, 0]
    with pytest.raises(InputError, match="two ways"):
        capacities_after(unit_network([("a", "b"), ("b", "a:b")]), ["a:b"])
