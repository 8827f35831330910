"""Users' files, as they really save them."""

import json
import os
import pickle
from collections import defaultdict
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import topohub
from hypothesis import given
from hypothesis import strategies as st

import harp_jax as harp
from harp_jax.formats.numbers import read_rates
from harp_jax.formats.times import read_times
from harp_jax.units import find_unit

LINKS = "source,target,capacity\nNA,007,1500.5\n007,São Paulo,2500\nSão Paulo,NA,40000\n"
ROWS = [("NA", "007", 1.5), ("007", "São Paulo", 2000.25), ("São Paulo", "NA", 30.0)]
MATRIX = [[0, 1.5, 0], [0, 0, 2000.25], [30, 0, 0]]
DEMANDS = "source,target,demand\n" + "".join(f"{a},{b},{x}\n" for a, b, x in ROWS)
SQUARE = ",São Paulo,NA,007\nNA,0,,1.5\n007,2000.25,0,0\nSão Paulo,0,30,0\n"
SAVED_AS = {
    "clean": lambda x: x,
    "semicolons": lambda x: x.replace(",", ";").replace(".", ","),
    "tabs": lambda x: x.replace(",", "\t"),
    "mark and CRLF": lambda x: "\ufeff" + x.replace("\n", "\r\n"),
    "title": lambda x: f"Backbone, from May to June\n\nsep=,\n{x}",
    "empty rows": lambda x: "\n" + x.replace("\n", "\n\n,,\n"),
    "spaces": lambda x: x.replace(",", " , ").rstrip(),
    "quoted": lambda x: "\n".join('"' + row.replace(",", '","') + '"' for row in x.splitlines()),
    "trailing separators": lambda x: x.replace("\n", ",,\n").replace(",,\n", "\n", 1),
    "empty first column": lambda x: "".join(f",{row}\n" for row in x.splitlines()),
    "pasted": lambda x: x.replace("o P", "o\u00a0P"),
    "upper case": lambda x: x.replace("source,target", "SOURCE,Target"),
    "from and to": lambda x: x.replace("source,target,capacity", "From,To,Mbps").replace(
        "source,target,demand", "From,To,Mbps"
    ),
    "src and dst": lambda x: (
        x.replace("source,target", "Src,Dst")
        .replace("capacity", "Bandwidth")
        .replace("demand", "Bandwidth")
    ),
    "thousands": lambda x: x.replace("2000.25", '"2,000.25"').replace("40000", '"40,000"'),
}


@pytest.fixture
def file(tmp_path):
    def write(content, name="file.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def network(file):
    return harp.read_network(file(LINKS))


def capacities(network):
    return dict(zip(network.links, network.capacities.tolist(), strict=True))


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(file, saved):
    network = harp.read_network(file(saved(LINKS)))
    assert network.nodes == ("NA", "007", "São Paulo")
    assert network.capacities.tolist() == [1500.5, 2500, 40000] * 2
    for demands in (DEMANDS, SQUARE):
        assert harp.read_demands(file(saved(demands)), network).tolist() == [MATRIX]


def test_a_link_runs_both_ways_unless_listed_so_and_parallel_links_add(file):
    rows = "a,b,10G,5,x\nb,c,1 Gbps,1,\nc,b,400M,2,\na,b,2.5G,3,\nc,c,1G,1,"
    network = harp.read_network(file("A End,Z End,Speed,Metric,Note\n" + rows))
    assert capacities(network) == {
        ("a", "b"): 12.5,
        ("b", "a"): 12.5,
        ("b", "c"): 1,
        ("c", "b"): 0.4,
    }
    assert (network.unit.name, network.link_lengths("metric").tolist()) == ("Gbps", [3, 1, 2, 3])
    assert network.notes == (
        "ignored column 'Note'",
        "ignored 1 self-loop",
        "added 2 directed links to parallel ones",
    )
    with pytest.raises(harp.InputError, match=r"several units.*--demand_unit"):
        harp.read_demands(file("from,to,traffic\na,b,1"), network)


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        ("from,to,Traffic (Mbit/s)\nNA,007,500", None, 0.5),
        ("from,to,rate_kbps\nNA,007,500", "Gbps", 5e-4),
        ("from,to,MB/s\nNA,007,500", None, 4),
        ("from,to,traffic\nNA,007,500", "mbps", 0.5),
        ("from,to,traffic\nNA,007,500M\nna,007,2 Gbps\nNA,NA,9G", None, 2.5),
        ("from,to,value,unit\nNA,007,500,Mbps\nNA,007,1,Gbps", None, 1.5),
        ("from,to,traffic\nNA,007,500", None, 500),
    ],
)
def test_demands_add_up_in_the_networks_unit_without_self_traffic(file, text, unit, expected):
    network = harp.read_network(file(LINKS), unit="Gbps")
    series = harp.read_demands(file(text), network, unit=unit)
    assert series.sum() == series[0, 0, 1] == pytest.approx(expected)


@pytest.mark.parametrize(
    "times",
    [
        ("2025-01-13 09:00", "2024-12-31T23:00:00Z", "2025-02-01"),
        ("13/01/2025 9:00", "31/12/2024 23:00", "1/2/2025 0:00"),
        ("1/13/25 9:00 AM", "12/31/24 11:00 PM", "2/1/25 12:00 AM"),
        ("13.01.2025", "31.12.2024", "01.02.2025"),
        ("13 Jan 2025", "31 Dec 2024", "1 Feb 2025"),
        ("20250113-0900", "20241231-2300", "20250201-0000"),
        ("1/2/2025 10:00", "1/2/2025 9:00", "1/2/2025 11:00"),
        ("10", "9", "100"),
    ],
)
def test_matrices_follow_their_times_in_any_spelling(file, network, times):
    rows = "".join(f"{time},NA,007,{value}\n" for time, value in zip(times, (2, 1, 3), strict=True))
    square = "Time,From,007,NA\n" + rows.replace("007,", "").replace("\n", ",\n")
    for text in ("Timestamp,src,dst,demand\n" + rows, square):
        assert harp.read_demands(file(text), network)[:, 0, 1].tolist() == [1, 2, 3]


def test_names_that_all_look_like_numbers_stay_as_written(file):
    network = harp.read_network(file("a,b,Mbps\n007,7,1\n7,1.50,1\n"))
    assert network.nodes == ("007", "7", "1.50")
    rows = "from,to,Mbps\n" + "007,1.50,1\n" * 300_000
    assert harp.read_demands(file(rows), network)[0, 0, 2] == 300_000
    network = harp.read_network(file("a,b,Mbps\n007,7,1\n7,x,1\n"))
    rows = "from,to,Mbps\nx,7,1\n" + "007,7,1\n" * 600_000
    assert harp.read_demands(file(rows), network)[0, :, 1].tolist() == [600_000, 0, 1]
    assert harp.read_demands(file(",007,7\n007,0,7\n7,7,0\n"), network).sum() == 14


@pytest.mark.parametrize("first", ["a,b,10", "1,2,10G", "node1,node2,10", "a,b"])
def test_a_first_link_is_never_taken_for_the_header(file, first):
    with pytest.raises(harp.InputError, match="no row is a header"):
        harp.read_network(file(f"{first}\nc,d\n"), default_capacity=1)


def test_a_date_and_a_time_in_two_columns_are_one_time(file, network):
    rows = "date,time,from,to,Mbps\n2025-01-02,09:00,NA,007,3\n2025-01-01,10:00,NA,007,2\n"
    series = harp.read_demands(file(rows + rows.replace("10:00", "09:00")), network)
    assert series[:, 0, 1].tolist() == [2, 2, 6]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("NA,007,1\n", "no row is a header"),
        ("from,to,Mbps\n", "nothing follows the header in row 1"),
        (
            "Title\nfrom,to,Mbps\nNA,007,1\n\nNA,Rio,1\n",
            "row 5, column 'to': the network has no node 'Rio'",
        ),
        ("from,to,Mbps\nNA,007,1\nNA,007,-2\n", "row 3, column 'Mbps' is -2"),
        ("from,to,Mbps\n" + "NA,007,1\n" * 200 + "NA,007,NaN\n", "row 202, column 'Mbps': 'NaN'"),
        ("from,to,Mbps\nNA,007,inf\n", "'inf' is not a number"),
        ("from,to,Mbps\nNA,007,True\n", "'True' is not a number"),
        ("from,to,Mbps\nNA,007,\n", "row 2, column 'Mbps' is empty"),
        ("from,to,Mbps\nNA,,1\n", "row 2, column 'to' is empty"),
        ("from,to,Mbps\nNA,007,1\nNA,00", "row 3, the last, is cut off"),
        ('from,to,Mbps\nNA,"007,1\n', "not a whole table"),
        ("from,to,Mbps\nNA,007,1,5\n", "row 2 has more cells"),
        ("from,to,Mbps\n" + "NA,007,1\n" * 200 + "NA,007,1,5\n", "line 202"),
        ("from;to;Mbps\nNA;007;1.500\n", "1.500 could be for thousands"),
        ("from;to;Mbps\n" + "NA;007;1\n" * 200 + "NA;007;10,000\n", "row 202.*thousands"),
        ("from;to;Mbps\nNA;007;1.5\nNA;007;2,5\n", "different decimal marks"),
        ("from,to,traffic\nNA,007,1G\nNA,007,5\n", "row 3.*5 has no unit"),
        ("from,to,traffic\nNA,007,10GB\n", "'10GB' is not a number"),
        ("from,to,traffic,Traffic\nNA,007,1,2\n", "could each be the demand"),
        ("time,from,to,Mbps\n01/02/2025,NA,007,1\n02/01/2025,NA,007,1\n", "day or the month"),
        ("time,from,to,Mbps\n2025-01-01,NA,007,1\nsoon,NA,007,1\n", "row 3.*'soon' is not a time"),
        ("Zeit,from,to,Mbps\n09:00,NA,007,1\n10:00,NA,007,1\n", "'Zeit' looks like times"),
        (",NA,007,Rio\nNA,0,1,1\n", "no node 'Rio'"),
        (",Rio,NA,007\nNA,1,0,1\n", "no node 'Rio'"),
        (",NA,007\nNA,0,1\n007,nan,0\n", "row 3, column 'NA': 'nan'"),
        (DEMANDS.encode("cp1252"), "not UTF-8, near.*Paulo"),
        (DEMANDS.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda text: str(text[-25:]),
)
def test_bad_demands_are_refused_by_file_and_place(file, network, text, message):
    with pytest.raises(harp.InputError, match=f"file.csv: .*{message}"):
        harp.read_demands(file(text), network)


@given(
    st.lists(st.integers(0, 10**9).map(lambda x: x / 100), min_size=1),
    st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), (" ", ","), ("'", ".")]),
)
def test_numbers_read_back_in_every_style(values, marks):
    texts = [f"{x:,.2f}".translate(dict(zip(map(ord, ",."), marks, strict=True))) for x in values]
    assert read_rates(texts, None, str, usual="").values.tolist() == values


@given(st.lists(st.datetimes(), min_size=1, max_size=5), st.sampled_from(["%d/%m/%Y", "%m/%d/%Y"]))
def test_times_come_in_their_true_order_or_are_refused(moments, spelling):
    days = [x.replace(year=2000 + x.year % 7 * 4) for x in moments]
    try:
        order = read_times([x.strftime(spelling) for x in days], str).argsort(kind="stable")
    except harp.InputError:
        assert all(x.day <= 12 for x in days)
    else:
        assert order.tolist() == sorted(range(len(days)), key=lambda index: days[index].date())


def test_units_tell_bits_from_bytes():
    sizes = {
        "bps": 1,
        "k": 1e3,
        "MBITPERSEC": 1e6,
        "MBPS": 1e6,
        "MBps": 8e6,
        "Gb/s": 1e9,
        "GbE": 1e9,
    }
    assert {name: find_unit(name).bits_per_second for name in sizes} == sizes
    assert not any(map(find_unit, ["", "b", "GB", "km", "ms", "packets"]))


GML = """graph [ node [ id 0 label "A" Longitude 1 Latitude 2 ] node [ id 1 label "A" ]
node [ id 2 label "B" ] edge [ source 0 target 1 LinkSpeedRaw 1.0E9 ]
edge [ source 1 target 0 LinkSpeedRaw 2.0E9 ] edge [ source 1 target 2 ] ]"""
NATIVE = """?SNDlib native format; type: network; version: 1.0
META (\n unit = MBITPERSEC\n)\nNODES (\n a ( 1 2 )\n b ( 3 4 )\n c ( 5 6 )\n)
LINKS (\n L1 ( a b ) 155.00 0 0 0 ( 40 1 )\n L2 ( b c ) 0.00 0 0 0 ( )\n)
DEMANDS (\n D1 ( a c ) 1 7.5 UNLIMITED\n)\n"""
XML = """<network xmlns="http://sndlib.zib.de/network"><meta><unit>MBITPERSEC</unit></meta>
<networkStructure><nodes><node id="a"/><node id="b"/><node id="c"/></nodes><links>
<link id="L1"><source>a</source><target>b</target>
<preInstalledModule><capacity>155</capacity></preInstalledModule></link>
<link id="L2"><source>b</source><target>c</target></link></links></networkStructure><demands>
<demand id="D1"><source>a</source><target>c</target><demandValue>7.5</demandValue></demand>
</demands></network>"""
GRAPHML = "".join(nx.generate_graphml(nx.parse_gml(GML.replace("[", "[ multigraph 1", 1), "id")))


@pytest.mark.parametrize(("name", "text"), [("a.gml", GML), ("a.graphml", GRAPHML)])
def test_zoo_files_keep_repeated_labels_apart_and_add_parallel_links(file, name, text):
    network = harp.read_network(file(text, name), default_capacity="10M")
    assert network.nodes == ("A#0", "A#1", "B")
    assert (network.capacities.tolist(), network.unit.name) == ([3e9, 1e7] * 2, "bps")
    assert network.positions[0].tolist() == [1, 2]


@pytest.mark.parametrize(("name", "text"), [("a.txt", NATIVE), ("a.xml", XML)])
def test_sndlib_links_run_both_ways_and_0_is_unknown(file, name, text):
    with pytest.raises(harp.InputError, match="no capacity on b -> c"):
        harp.read_network(file(text, name))
    network = harp.read_network(file(text, name), default_capacity="1G")
    assert network.capacities.tolist() == [155, 1000] * 2
    assert network.demands[0, 2] == harp.read_demands(file(text, name), network).sum() == 7.5


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.gml", GML), ("a.graphml", GRAPHML), ("a.txt", NATIVE.strip()), ("a.xml", XML)],
)
def test_a_topology_that_is_cut_off_anywhere_is_refused(file, name, text):
    for length in range(0, len(text), 3):
        with pytest.raises(harp.InputError, match=name):
            harp.read_network(file(text[:length], name), default_capacity=1)


def numbered(capacity=10, more=()):
    """Nodes 0 to 2, listed out of order."""
    graph = nx.DiGraph([(2, 0), (0, 2), (0, 1), (1, 0), *more])
    nx.set_edge_attributes(graph, str(capacity), "capacity")
    return json.dumps(nx.node_link_data(graph, edges="links"))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_teals_and_dotes_matrices_go_by_node_number(file, protocol):
    network, matrix = harp.read_network(file(numbered(), "t.json")), np.arange(9.0).reshape(3, 3)
    kinds = [matrix.astype(np.float16), np.asfortranarray(matrix.astype(">i4")), matrix.tolist()]
    files = [file(pickle.dumps(x, protocol), f"{number}.pkl") for number, x in enumerate(kinds)]
    for path in (*files, file(" ".join(map(str, matrix.ravel())), "a.hist")):
        assert harp.read_demands(path, network).tolist() == [[[0, 6, 7], [2, 0, 1], [5, 3, 0]]]
    listed = [{(2, 1): [[np.int64(2), 0, 1]]}, defaultdict(list, {(2, 1): [[(2, 0), (0, 1)]]})]
    for path in (*(pickle.dumps(x, protocol) for x in listed), "2 1:2-0-1\n"):
        name = "tunnels.txt" if isinstance(path, str) else "paths.pkl"
        assert harp.read_tunnels(file(path, name), network).paths("2", "1") == [["2", "0", "1"]]
    network = harp.read_network(file("0,1,5\n1,2,7\n", "a.nnet"))
    assert (network.nodes, network.capacities.tolist()) == (("0", "1", "2"), [5, 7, 5, 7])


def test_a_pickle_never_runs_code_or_builds_objects(file, network, tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    nested = [0.0]
    for _ in range(60):
        nested = [nested, nested]
    for content, message in [
        (pickle.dumps(Hostile()), "mkdir, which could run code"),
        (pickle.dumps(np.array([None])), "type object"),
        (pickle.dumps(np.ones(9))[:-20], "not a readable pickle"),
        (pickle.dumps(nested), "no array of numbers"),
    ]:
        with pytest.raises(harp.InputError, match=message):
            harp.read_demands(file(content, "a.pkl"), network)
    assert not (tmp_path / "ran").exists()


def test_harps_layout_follows_its_pair_lists_and_its_changing_topologies(file):
    for name, text in {"t1": numbered(), "t2": numbered(4), "t3": numbered(4, [(1, 2)])}.items():
        file(text, f"topologies/wan/{name}.json")
    file(pickle.dumps(np.array([[2, 1], [0, 2]])), "pairs/wan/p.pkl")
    matrix = file(pickle.dumps(np.array([[3.0], [4.0]])), "traffic_matrices/wan/m.pkl")
    manifest = file("".join(f"t{x}.json,p.pkl,m.pkl\n" for x in "123"), "manifest/wan_manifest.txt")
    history = harp.read_history(manifest)
    assert history.capacities.sum(1).tolist() == [40, 16, 20]
    assert history.clusters.tolist() == [0, 0, 1]
    for series in (history.demands, harp.read_demands(matrix, harp.read_network(manifest))):
        assert series[-1].tolist() == [[0, 0, 3], [4, 0, 0], [0, 0, 0]]


# Nodes, directed links, all stated capacity and all demand carried, as counted in the files' text.
SAMPLES = {
    "dote/GEANT/*.nnet": (22, 72, 398.04e9, 0),
    "harp/manifest/abilene*": (12, 30, 282.72, 0),
    "harp/topologies/abilene/*": (12, 30, 282.72, 0),
    "harp/manifest/geant*": (22, 72, 398.04, 0),
    "harp/topologies/geant/*": (22, 72, 398.04, 0),
    "sndlib_*/abilene.*": (12, 30, 282_720, 3_000_002),
    "sndlib_*/geant.*": (22, 72, 0, 2_999_992),
    "sndlib_*/pdh.*": (11, 68, 0, 4_621),
    "sndlib_*/polska.*": (12, 36, 0, 9_943),
    "teal_ncflow/[Bb]4*.json": (12, 38, 190_000, 0),
    "teal_ncflow/UsCarrier.json": (158, 378, 346_400, 0),
    "teal_ncflow/toy-network.json": (6, 14, 0, 0),
    "zoo_*/Abilene.*": (11, 28, 0, 0),
    "zoo_*/Cernet.*": (41, 116, 89.022e9, 0),
    "zoo_*/Eunetworks.*": (15, 32, 0, 0),
    "zoo_*/Geant2012.*": (40, 122, 557.62e9, 0),
    "zoo_*/Padi.*": (15, 12, 498e6, 0),
    "zoo_*/Rnp.*": (31, 68, 470.38e9, 0),
}


@pytest.mark.parametrize("pattern", SAMPLES)
def test_public_topologies_have_their_known_sizes(shared, pattern):
    paths = list((shared / "samples").glob(pattern))
    assert paths
    for path in paths:
        network = harp.read_network(path, default_capacity=1e-30)
        demand = 0 if network.demands is None else network.demands.sum()
        found = network.num_nodes, network.num_links, network.capacities.sum(), demand
        assert found == pytest.approx(SAMPLES[pattern], rel=1e-12)


@pytest.mark.parametrize(
    ("topology", "demands", "totals"),
    [
        ("sndlib_xml/abilene.xml", "sndlib_*/demandMatrix-abilene*", [2593.224] * 2),
        ("sndlib_xml/geant.xml", "sndlib_xml/demandMatrix-geant*", [0, 67_963.89]),
        (
            "harp/topologies/geant/t1.json",
            "harp/traffic_matrices/geant",
            [67.9637, 60.7138, 62.0665],
        ),
        ("harp/topologies/abilene/t1.json", "harp/manifest/abilene*", [20.3338, 20.0099, 20.9655]),
        ("teal_ncflow/B4.json", "teal_ncflow/B4*.pkl", [26_682.6]),
        ("teal_ncflow/UsCarrier.json", "teal_ncflow/Us*.pkl", [158 * 157]),
        ("dote/GEANT/GEANT_int.pickle.nnet", "dote/GEANT/train", [28.9499e9, 29.9134e9, 29.1274e9]),
    ],
)
def test_public_demands_have_their_known_totals(shared, topology, demands, totals):
    network = harp.read_network(shared / "samples" / topology, default_capacity=1)
    series = harp.read_demands(shared / "samples" / demands, network)
    np.testing.assert_allclose(series.sum((1, 2))[:3], totals, 1e-5)


def test_every_topohub_network_of_real_origin_is_read():
    data = Path(topohub.__file__).with_name("data")
    names = [
        f"{x.parent.name}/{x.stem}"
        for kind in ("sndlib", "topozoo")
        for x in (data / kind).glob("*.json")
    ]
    assert len(names) > 200
    for name in names:
        listed = json.loads((data / f"{name}.json").read_bytes())
        network = harp.read_network(name)
        assert (network.num_nodes, network.num_links) == (
            len(listed["nodes"]),
            2 * len(listed["edges"]),
        )
