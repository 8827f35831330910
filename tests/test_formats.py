import csv
import json
from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
from cases import random_demands, random_network
from hypothesis import given
from hypothesis import strategies as st

import harp_jax as harp
from harp_jax.files import replacing
from harp_jax.tunnels.listed import PathList


def topology(tmp_path, links, *, key="links", **fields):
    records = [{"source": a, "target": b, **more} for a, b, more in links]
    nodes = [{"id": name} for name in dict.fromkeys(end for link in links for end in link[:2])]
    path = tmp_path / "topology.json"
    path.write_text(json.dumps({"nodes": nodes, key: records, **fields}), encoding="utf-8-sig")
    return path


def capacities(network):
    return dict(zip(network.links, network.capacities.tolist(), strict=True))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"directed": True}, (1, 2)),
        ({"directed": False, "key": "edges"}, (1, 2)),
        ({"directed": False, "multigraph": True}, (3, 3)),
    ],
)
def test_links_listed_both_ways_add_only_in_a_multigraph(tmp_path, fields, expected):
    path = topology(tmp_path, [(1, "b", {"capacity": 1}), ("b", 1, {"Capacity": "2"})], **fields)
    assert capacities(harp.read_network(path)) == {("1", "b"): expected[0], ("b", "1"): expected[1]}


def test_unknown_capacities_are_named_or_take_the_default(tmp_path):
    path = topology(tmp_path, [("a", "b", {"capacity": 0}), ("b", "c", {})], directed=True)
    with pytest.raises(harp.InputError, match=r"no capacity on b -> c; .*--default_capacity"):
        harp.read_network(path)
    network = harp.read_network(path, default_capacity=7)
    assert capacities(network) == {("a", "b"): 0, ("b", "c"): 7}
    assert network.capacities_assumed


def test_topohub_networks_come_with_names_demands_and_equal_links():
    network = harp.read_network("sndlib/polska")
    assert (network.num_nodes, network.num_links, network.demands.sum()) == (12, 36, 9943)
    assert "Warsaw" in network.nodes
    assert (np.ptp(network.capacities), network.capacity_origin) == (0, "equal")


def test_demands_are_matched_by_name_and_ordered_by_time(tmp_path):
    network = harp.Network.from_networkx(nx.path_graph("abc"), default_capacity=1)
    matrices = np.arange(1, 4)[:, None, None] * np.array([[0, 1], [10, 0]])[None]
    times = ["2020-01-02 00:00", "2020-01-03T00:00:00Z", "2020-01-01"]
    np.savez(tmp_path / "d.npz", demands=matrices, nodes=["c", "a"], timestamps=times)
    series = harp.read_demands(tmp_path / "d.npz", network)
    assert (series[:, 2, 0].tolist(), series[:, 0, 2].tolist()) == ([3, 1, 2], [30, 10, 20])
    assert series.sum() == 66


def test_files_of_a_folder_or_glob_follow_their_numbers(tmp_path):
    network = harp.Network.from_networkx(nx.path_graph(2), default_capacity=1)
    for day in (10, 9, 100):
        np.savez(tmp_path / f"day{day}.npz", demands=np.full((2, 2), day))
    for source in (tmp_path, tmp_path / "day*.npz"):
        assert harp.read_demands(source, network)[:, 0, 1].tolist() == [9, 10, 100]


def test_gravity_depends_on_time_and_seed_but_not_on_the_order_of_nodes():
    network = random_network(0)
    links = [(*link, {"capacity": value}) for link, value in capacities(network).items()]
    backwards = harp.Network.from_links(network.nodes[::-1], links)
    series = harp.gravity(network, range(3), seed=1)
    np.testing.assert_allclose(harp.gravity(backwards, [2], seed=1)[0, ::-1, ::-1], series[2], 1e-6)
    assert not np.allclose(series[0], series[1])
    assert not np.allclose(series[0], harp.gravity(network, seed=2)[0])


def test_the_three_routing_formats_hold_the_same_routing(tmp_path):
    graph = nx.cycle_graph(["=1+1", "São Paulo", "'q", 'a,"b"'])
    graph.add_node("lone")
    network = harp.Network.from_networkx(graph, default_capacity=9)
    router = harp.Router(network, harp.find_tunnels(network), "highs")
    routing = router.route(random_demands(0, network), capacities=9 * (np.arange(8) > 0))
    for suffix in ("json", "csv", "npz"):
        harp.write_routing(tmp_path / f"r.{suffix}", routing)
    document = json.loads((tmp_path / "r.json").read_bytes())
    assert document == routing.to_dict()
    shares = {
        tuple(t["path"]): t["share"] for route in document["routes"] for t in route["tunnels"]
    }

    with (tmp_path / "r.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert {row["source"].removeprefix("'") for row in rows} == set(network.nodes)
    assert sum(row["path"] == "[]" for row in rows) == len(document["unroutable"]) == 8
    listed = {tuple(json.loads(row["path"])): float(row["share"]) for row in rows}
    assert listed == shares | {(): 0}

    with np.load(tmp_path / "r.npz") as arrays:
        listed = {}
        for pair, slot in np.argwhere(arrays["live"]):
            start, hops = arrays["path_start"][pair, slot], arrays["path_hops"][pair, slot]
            entered = arrays["link_target"][arrays["path_links"][start : start + hops]]
            path = arrays["nodes"][[arrays["pairs"][pair, 0], *entered]]
            listed[tuple(path)] = arrays["share"][pair, slot]
        assert (listed, arrays["value"], arrays["format"]) == (shares, routing.value, 1)


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    path = tmp_path / "routing.json"
    path.write_text("old")
    with pytest.raises(harp.InputError, match="No space"), replacing(path) as partial:
        partial.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(path.name, "old")]


@given(st.integers(0, 2**30))
def test_listed_paths_keep_their_order_and_count_once(seed):
    network = random_network(seed)
    found = harp.find_tunnels(network, 3)
    paths = found.paths_of(found.hops > 0)
    listed = [paths[x] for x in np.random.default_rng(seed).integers(len(paths), size=150)]
    by_pair = {}
    for path in listed:
        by_pair.setdefault((path[0], path[-1]), {})[tuple(path)] = None
    tunnels, places = PathList(listed).tunnels(network)
    assert [tuple(network.names[pair]) for pair in tunnels.pairs] == list(by_pair)
    ordered = [list(path) for own in by_pair.values() for path in own]
    assert tunnels.paths_of(tunnels.hops > 0) == ordered
    assert tunnels.links.tolist() == [network.link_indices[x] for y in ordered for x in pairwise(y)]
    assert [ordered[x] for x in np.searchsorted(np.flatnonzero(tunnels.hops), places)] == listed
