"""From a spreadsheet to a routing, a sweep and a page, through the command and a real browser."""

import csv
import json
import os
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from cases import audit, optimum

import harp_jax as harp
from harp_jax.cli.main import main

TAG = "</script><img src=x onerror=alert(1)>"
LINKS = [
    ("NA", "007", 10),
    ("007", "=1+1", 10),
    ("=1+1", "NA", 1),
    ("NA", TAG, 10),
    (TAG, "=1+1", 2.5),
    ("007", "São Paulo", 10),
]
DEMANDS = [("NA", "=1+1", 4000), ("São Paulo", "NA", 1000), (TAG, "007", 2000), ("NA", "NA", 7)]
INPUTS = ["--topology=links.csv", "--demands=traffic.csv", "--k=3"]


def write_csv(name, *rows):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def read_csv(name):
    return list(csv.DictReader(Path(name).read_text("utf-8-sig").splitlines()))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv("links.csv", ["From", "To", "Capacity"], *((a, b, f"{x}G") for a, b, x in LINKS))
    rows = [(time, a, b, x * (1 + time * (a == TAG))) for time in (2, 1, 0) for a, b, x in DEMANDS]
    write_csv("series.csv", ["time", "From", "To", "Mbps"], *rows)
    write_csv("traffic.csv", ["From", "To", "Mbps"], *DEMANDS)
    write_csv("bare.csv", ["From", "To", "Demand"], *DEMANDS)
    write_csv("ducts.csv", ["SRLG", "From", "To"], ["@duct", "NA", "007"], ["@duct", TAG, ""])


def run(command, *flags):
    assert main([command, *INPUTS, *flags, "--out=out.json"]) == 0
    return json.loads(Path("out.json").read_bytes())


def test_the_summary_says_what_was_read_and_what_the_routing_gains(capsys):
    document, network = run("route", "--slots=16"), harp.read_network("links.csv")
    demands = harp.read_demands("traffic.csv", network)[0]
    audit(document, network, demands)
    assert document["bound"] == pytest.approx(
        optimum(harp.find_tunnels(network, 3), demands, "mlu"), 1e-3
    )
    # ECMP sends all 4 Gbps over the direct link of 1.
    assert (document["ecmp"], document["unit"]) == (4, "Gbps")
    assert document["growth"] == pytest.approx(1 / document["value"])
    printed = capsys.readouterr().out
    for words in [
        "5 nodes, 12 directed links",
        "Mbps were turned",
        "7 Gbps in all",
        "ignored 0.007",
        "Best upgrades",
    ]:
        assert words in printed


def test_a_borrowed_unit_is_said_so_or_refused_if_absurd(capsys):
    assert main(["route", *INPUTS, "--demands=bare.csv"]) == 2
    assert "--demand_unit" in capsys.readouterr().err
    values = [
        run("route", "--demands=bare.csv", x)["value"]
        for x in ("--demand_unit=Mbps", "--scale=0.001")
    ]
    assert values == pytest.approx([run("route")["value"]] * 2, rel=1e-3)
    assert "only the capacities state it" in capsys.readouterr().out


def test_names_stay_text_in_a_csv_file_and_read_back():
    assert main(["route", *INPUTS, "--slots=8", "--out=now.csv"]) == 0
    rows = read_csv("now.csv")
    assert {row["source"] for row in rows} == {"NA", "'007", "'=1+1", TAG, "São Paulo"}
    assert sum(int(row["weight"]) for row in rows) == 8 * 20
    assert run("route", "--previous=now.csv", "--gap=0.2")["moved"] == 0
    assert 0 < run("route", "--previous=now.csv", "--fail=NA:007")["moved"] < 1


def test_failures_agree_with_route_and_a_cut_never_looks_like_relief(capsys):
    failures = run("failures", "--risk_groups=ducts.csv", "--link_pairs")["failures"]
    assert len(failures) == 6 + 5 + 1 + 15
    assert (failures[0]["failure"], failures[0]["unrouted"]) == ("NA", pytest.approx(5 / 7))
    assert "right after" in capsys.readouterr().out
    for row in failures[::2] + [x for x in failures if x["kind"] == "group"]:
        parts = ["NA:007", TAG] if row["kind"] == "group" else row["failure"].split(" + ")
        alone = run("route", *(f"--fail={part}" for part in parts))
        assert [row["value"], row["unrouted"]] == pytest.approx(
            [alone["value"], alone["unrouted"]], rel=1e-3
        )
    assert main(["failures", *INPUTS, "--risk_groups=ducts.csv", "--out=all.csv"]) == 0
    assert {"'@duct", "'=1+1", "'007"} < {row["failure"] for row in read_csv("all.csv")}


def test_a_saved_routing_is_scored_over_a_series_as_it_stands():
    document, network = run("route"), harp.read_network("links.csv")
    assert (
        main(["evaluate", *INPUTS, "--demands=series.csv", "--routing=out.json", "--out=s.csv"])
        == 0
    )
    series, rows = harp.read_demands("series.csv", network), read_csv("s.csv")
    for matrix, row in zip(series, rows, strict=True):
        loads = np.zeros(network.num_links)
        for route in document["routes"]:
            demand = matrix[*(network.node_index(route[end]) for end in ("source", "target"))]
            for path, share in (tunnel.values() for tunnel in route["tunnels"]):
                loads[[network.link_indices[x] for x in pairwise(path)]] += demand * share
        assert (row["method"], float(row["value"])) == (
            "routing",
            pytest.approx((loads / network.capacities).max()),
        )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("route --slots=0", "slots is 0"),
        ("route --slots=4 --method=ecmp", "takes no weights"),
        ("route --demand_unit=GB", "no clear unit"),
        ("route --default_capacity=fast", "'fast' is not a number"),
        ("route --previous=links.csv", "links.csv: no row is a header"),
        ("route --previous=foreign.json", "foreign.json: none of the routing's paths"),
        ("route --previous=negative.json", "negative.json: the shares from a to b"),
        ("route --topology=book.xlsx", "save its sheet as CSV"),
        ("route --topology=twice.csv", "row 3: 'B' and 'b' differ only in letter case"),
        ("route --topology=bare.csv", "no capacity on NA -> =1+1"),
        ("failures --risk_groups=foreign.json", "foreign.json: group 'routes'"),
        ("failures --out=out.npz", "end its name in .csv, .json, .html"),
        ("failures --risk_groups=ducts.csv --out=ducts.csv", "one of the inputs"),
    ],
)
def test_bad_input_names_its_cause(capsys, flags, message):
    for name, share in {"foreign": 1, "negative": -1}.items():
        routes = [{"tunnels": [{"path": ["a", "b"], "share": share}]}]
        Path(f"{name}.json").write_text(json.dumps({"routes": routes}))
    Path("book.xlsx").write_bytes(b"PK\x03\x04")
    Path("twice.csv").write_text("from,to,Gbps\na,b,1\nB,c,1\n")
    command, *flags = flags.split()
    assert main([command, *INPUTS, *flags]) == 2
    assert message in capsys.readouterr().err


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    )
    if not program:
        pytest.skip("needs Chromium on the PATH, or named in $CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page_of(browser):
    """Opens what a command writes. The page may not fail, raise a dialog or load anything."""
    page, troubles = browser.new_page(offline=True), []
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda trouble: troubles.append(trouble))
    page.on("request", lambda x: x.url.startswith(("file:", "blob:")) or troubles.append(x.url))

    def page_of(command, *flags):
        assert main([command, *INPUTS, *flags, "--out=page.html"]) == 0
        page.goto(Path("page.html").resolve().as_uri())
        page.wait_for_selector("#tunnels li")
        return page

    yield page_of
    assert (troubles, page.locator("img").count()) == ([], 0)
    page.close()


def test_a_routings_page_maps_sorts_and_shows_a_pairs_tunnels(page_of):
    routes, page = run("route")["routes"], page_of("route")
    assert page.locator("#map line").count() == 12
    assert TAG in page.locator("#map text").all_text_contents()
    links = page.locator("table").first
    for expected in (["10"] * 8 + ["2.5"] * 2 + ["1"] * 2, ["1"] * 2 + ["2.5"] * 2 + ["10"] * 8):
        links.get_by_role("button", name="Capacity").click()
        assert links.locator("td:nth-child(3)").all_text_contents() == expected
    for node in (3, 4):
        page.locator(f"circle[data-node='{node}']").click()
    page.locator("#tunnels li").filter(has_text="São Paulo").first.wait_for()
    (route,) = (x for x in routes if (x["source"], x["target"]) == (TAG, "São Paulo"))
    shown = [text.split("% ") for text in page.locator("#tunnels li").all_text_contents()]
    expected = {" → ".join(x["path"]): 100 * x["share"] for x in route["tunnels"]}
    assert {path: float(share) for share, path in shown} == pytest.approx(expected, abs=0.01)


def test_a_failure_that_is_clicked_shows_on_the_map(page_of):
    page = page_of("failures")
    page.get_by_role("cell", name="007:São Paulo").click()
    page.wait_for_selector("#map line[stroke-dasharray]", state="attached")
    assert sorted(page.locator("#map line[stroke-dasharray]").all_text_contents()) == [
        "007 → São Paulo: down",
        "São Paulo → 007: down",
    ]


def test_an_evaluations_page_has_a_curve_and_a_map_for_each_method(page_of):
    page = page_of("evaluate", "--demands=series.csv", "--method=auto,ecmp")
    assert page.locator("figure").first.locator("polyline").count() == 2
    assert page.locator("table").last.locator("tbody tr").count() == 3
    page.select_option("#view", label="ecmp, on its worst matrix")
    page.locator("#map line").filter(has_text="NA → =1+1: 400%").wait_for(state="attached")
