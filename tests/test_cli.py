import csv
import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from cases import audit, optimum, random_demands

import harp_jax as harp
from harp_jax.cli.main import main

INPUTS = ["--topology=net.json", "--demands=demands.npz", "--k=2"]
TINY_MODEL = [
    "--preset=paper",
    "--steps=10",
    "--gcn_layers=1",
    "--attention_layers=1",
    "--rau_steps=1",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A ring with a chord, its traffic, a trained model, and a spoiled copy of each."""
    folder = tmp_path_factory.mktemp("inputs")
    graph = nx.Graph(["ab", "bc", "cd", "de", "ea", "ac"])
    for name, capacity in {"net": 10, "negative": -1, "nan": np.nan, "blank": None}.items():
        nx.set_edge_attributes(graph, capacity, "capacity")
        (folder / f"{name}.json").write_text(json.dumps(nx.node_link_data(graph, edges="links")))
    series = random_demands(0, harp.read_network(folder / "net.json"), 16)
    np.savez(folder / "demands.npz", demands=series, nodes=list("abcde"))
    np.savez(folder / "stranger.npz", demands=series, nodes=list("abcdz"))
    np.savez(folder / "negative.npz", demands=-series)
    np.savez(folder / "nan.npz", demands=series * np.nan)
    np.savez(folder / "pickled.npz", demands=np.array([{}]))
    (folder / "cut.npz").write_bytes((folder / "demands.npz").read_bytes()[:300])
    (folder / "cut.json").write_text('{"nodes": [')
    (folder / "tunnels.json").write_text('[["a", "b"], ["a", "c", "b"]]')
    (folder / "jump.json").write_text('[["a", "b"], ["b", "d"]]')
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["train", *INPUTS, *TINY_MODEL, "--workdir=run"]) == 0
    with np.load(folder / "run/model.npz") as saved:
        model = dict(saved)
    np.savez(folder / "misfit.npz", **model | {"params/rau/bias": np.zeros(3, np.float32)})
    np.savez(folder / "future.npz", **model | {"header": '{"format": 2}'})
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def routed(*arguments):
    assert main(["route", *arguments, "--out=out.json"]) == 0
    return json.loads(Path("out.json").read_bytes())


def inputs():
    network = harp.read_network("net.json")
    return network, harp.find_tunnels(network, 2), harp.read_demands("demands.npz", network)


def test_a_trained_model_routes_with_and_without_failures():
    network, _, series = inputs()
    for failures in ([], ["a:b", "c:d=0.5"]):
        document = routed(
            *INPUTS,
            "--checkpoint=run",
            "--snapshot=3",
            "--scale=2",
            *(f"--fail={x}" for x in failures),
        )
        assert (document["method"], document["unrouted"]) == ("harp", 0)
        audit(document, network, 2 * series[3], harp.capacities_after(network, failures))


def test_load_sets_the_optimum_of_the_intact_network():
    _, tunnels, series = inputs()
    document = routed(*INPUTS, "--load=0.7", "--fail=a:b=0.1", "--method=highs")
    assert optimum(tunnels, series[-1] * document["scale"], "mlu") == pytest.approx(0.7, rel=2e-5)
    assert document["value"] > 0.71


def test_new_tunnels_are_found_after_a_failure_unless_the_user_gave_them(capsys):
    flags = ["--method=highs", "--fail=a:b", "--fail=a:c"]
    assert routed(*INPUTS, *flags)["unrouted"] == 0
    assert routed(*INPUTS, *flags, "--tunnels=tunnels.json")["unrouted"] == 1
    assert "100% of demand, from 20 pairs" in capsys.readouterr().out


def test_assumed_capacities_are_said_so(capsys):
    for flags in (["--topology=sndlib/polska"], ["--topology=blank.json", "--default_capacity=5"]):
        assert routed(*flags, "--demands=ones", "--method=highs")["capacities_assumed"]
        assert "assumed" in capsys.readouterr().out
    assert not routed(*INPUTS, "--method=highs")["capacities_assumed"]


@pytest.mark.parametrize("objective", ["mlu", "max_flow"])
def test_evaluation_compares_the_test_split_with_the_optimum(capsys, objective):
    _, tunnels, series = inputs()
    flags = [f"--objective={objective}", "--scale=4", "--method=ecmp,highs", "--out=scores.csv"]
    assert main(["evaluate", *INPUTS, *flags]) == 0
    with Path("scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["snapshot"], row["method"]) for row in rows] == [
        (snapshot, method) for method in ("ecmp", "highs") for snapshot in ("14", "15")
    ]
    for row in rows:
        best = optimum(tunnels, 4 * series[int(row["snapshot"])], objective)
        assert float(row["ratio"]) == pytest.approx(float(row["value"]) / best, rel=1e-4)
    worst = (max if objective == "mlu" else min)(float(row["ratio"]) for row in rows[:2])
    (line,) = (x for x in capsys.readouterr().out.splitlines() if x.startswith("ecmp"))
    assert line.split()[4] == f"{worst:.4f}"
    assert Path("scores.cdf.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--topology=missing.json", "missing.json: no such file"),
        ("--topology=cut.json", "cut.json: not valid JSON"),
        ("--topology=tunnels.json", "no list of 'nodes'"),
        ("--topology=negative.json", "link a -> b is -1"),
        ("--topology=nan.json", "link a -> b is nan"),
        ("--topology=blank.json", "no capacity on a -> b"),
        ("--topology=sndlib/polska --objective=max_flow", "needs real capacities"),
        ("--default_capacity=-1", "default capacity is -1"),
        ("--demands=missing.npz", "missing.npz: no such"),
        ("--demands=stranger.npz", "stranger.npz: the network has no node 'z'"),
        ("--demands=negative.npz", "negative.npz: the demand from a to b in matrix 0"),
        ("--demands=nan.npz", "is nan"),
        ("--demands=pickled.npz", "pickled.npz: not a readable"),
        ("--demands=cut.npz", "cut.npz: not a readable"),
        ("--tunnels=jump.json", "jump.json: path 2: the network has no link b -> d"),
        ("--tunnel_metric=km", "no link has a numeric 'km'"),
        ("--fail=a:z", "no node 'z'"),
        ("--fail=b:d", "no link joins"),
        ("--fail=a:b=-1", "from 0 to 1"),
        ("--scale=nan", "--scale is nan"),
        ("--scale=1e308", "from 0 to 1e+100"),
        ("--scale=1 --load=1", "one of them"),
        ("--snapshot=16", "give 0 to 15"),
        ("--gap=-1", "the gap is -1"),
        ("--k=0", "--k=0"),
        ("--steps=3", "Unknown command line flag 'steps'"),
        ("--flagfile=missing.cfg", "missing.cfg"),
        ("--checkpoint=missing", "missing: No such file"),
        ("--checkpoint=demands.npz", "not a checkpoint"),
        ("--checkpoint=misfit.npz", "'params/rau/bias' does not fit"),
        ("--checkpoint=future.npz", "format 2"),
        ("--checkpoint=run --objective=max_flow", "trained for mlu"),
        ("--topology=demands.npz", "leave --demands out"),
        ("--predictor=magic", "movavg|expsmooth|linreg"),
        ("--out=kept.txt", "end its name in"),
        ("--out=missing/kept.json", "folder that exists"),
        ("--out=net.json", "one of the inputs"),
        ("--out=run/model.npz --checkpoint=run", "one of the inputs"),
    ],
)
def test_bad_input_gets_one_message_and_overwrites_nothing(capsys, flags, message):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    Path("kept.json").write_text("precious")
    before = files()
    assert main(["route", *INPUTS, "--out=kept.json", *flags.split()]) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    messages = [line for line in printed.err.splitlines() if not line.startswith("[00:")]
    assert (printed.out, len(messages)) == ("", 1)
    assert files() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("generate --topology=net.json", "nowhere to write"),
        ("generate --out=demands.npz", "give --topology"),
        ("generate --topology=net.json --out=net.json", "end its name in .npz"),
        ("generate --topology=net.json --out=new.npz --interval=0", "the interval is 0"),
        ("generate --topology=net.json --out=new.npz --num_matrices=999999999", "ask for 1 to"),
        ("generate --changing --out=new.npz --nodes=2", "ask for 4 to"),
        ("generate --changing --out=new.npz --num_matrices=5 --clusters=6", "1 to 5 clusters"),
        ("route --topology=demands.npz", "demands.npz: not the history of a network"),
        ("evaluate --topologies=net.json,net.json --demands=ones,ones,ones", "3 --demands for 2"),
        ("evaluate --topology=net.json --demands=ones --predictor=movavg", "needs one before it"),
        ("train --workdir=new --topology=net.json --hidden_layers=1", "give --preset=paper"),
        ("train --workdir=new --topology=net.json --without=luck", "no addition 'luck'"),
        ("train --workdir=new --topology=net.json --corpus", "leave the others out"),
        ("train --workdir=new --checkpoint=run --from_scratch", "give one"),
        (f"train --workdir=new {' '.join(INPUTS)} --checkpoint=run --gcn_layers=2", "those sizes"),
        (f"train --workdir=run {' '.join(INPUTS)}", "this run has --preset=paper"),
    ],
)
def test_other_commands_refuse_bad_input_and_write_nothing(capsys, flags, message):
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    assert main(flags.split()) == 2
    assert message in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_a_forecast_is_of_the_next_interval_and_is_not_refined():
    network, _, series = inputs()
    document = routed(*INPUTS, "--predictor=movavg", "--snapshot=13")
    assert [document[x] for x in ("method", "status", "predictor")] == [
        "auto",
        "unrefined",
        "movavg",
    ]
    audit(document, network, harp.forecast(series[2:14], "movavg"))


def scores_of(*flags):
    assert main(["evaluate", *flags, "--out=scores.csv"]) == 0
    with Path("scores.csv").open() as file:
        return list(csv.DictReader(file))


def test_forecasts_are_judged_on_the_matrix_that_came():
    network, tunnels, series = inputs()
    rows = scores_of(*INPUTS, "--predictor=linreg", "--method=highs,ecmp")
    for row in rows:
        time = int(row["snapshot"])
        flags = [f"--method={row['method']}", "--predictor=linreg", f"--snapshot={time - 1}"]
        loads = np.zeros(network.num_links)
        for route in routed(*INPUTS, *flags)["routes"]:
            demand = series[time, *(network.node_index(route[x]) for x in ("source", "target"))]
            for tunnel in route["tunnels"]:
                links = [network.link_indices[hop] for hop in pairwise(tunnel["path"])]
                loads[links] += demand * tunnel["share"]
        assert float(row["value"]) == pytest.approx(loads.max() / 10)
        assert float(row["optimum"]) == pytest.approx(optimum(tunnels, series[time], "mlu"), 1e-4)
    assert len(rows) == 4


def test_generated_traffic_is_read_back_and_topologies_are_evaluated_together():
    flags = ["--topology=sndlib/polska", "--traffic=bursty", "--num_matrices=8", "--seed=3"]
    assert main(["generate", *flags, "--out=made.npz"]) == 0
    polska = harp.read_network("sndlib/polska")
    made = harp.daily_series(polska, "bursty", 8, seed=3)
    np.testing.assert_array_equal(harp.read_demands("made.npz", polska), made)
    flags = ["--topologies=net.json,sndlib/polska", "--demands=demands.npz,made.npz", "--k=2"]
    rows, (_, tunnels, series) = scores_of(*flags, "--method=highs"), inputs()
    assert [row["case"] for row in rows] == ["net.json", "net.json", "sndlib/polska"]
    expected = [optimum(tunnels, matrix, "mlu") for matrix in series[14:]]
    expected.append(optimum(harp.find_tunnels(polska, 2), made[7].astype(float), "mlu"))
    np.testing.assert_allclose([float(row["value"]) for row in rows], expected, 1e-6)


def test_a_changing_wan_is_routed_trained_on_and_evaluated(capsys):
    assert main(["generate", "--changing", "--nodes=9", "--num_matrices=32", "--out=wan.npz"]) == 0
    history, flags = harp.read_history("wan.npz"), ["--topology=wan.npz", "--k=2"]
    document = routed(*flags, "--snapshot=9", "--method=highs")
    audit(document, history.network, history.demands[9].astype(float), history.capacities[9])
    assert main(["train", *flags, "--workdir=tuned", "--steps=5", "--batch_size=2"]) == 0
    assert "the transfer preset, from packaged weights" in capsys.readouterr().out
    rows = scores_of(*flags, "--checkpoint=tuned")
    for row, period in zip(rows, history.periods(2)[28:], strict=True):
        (time,) = period.times
        best = optimum(period.tunnels, history.demands[time], "mlu", history.capacities[time])
        assert 1 - 1e-6 < float(row["value"]) / best < 1.02


def test_help_shows_one_commands_flags_and_imports_no_jax():
    code = "import sys, harp_jax.cli.main as m; m.main(); assert 'jax' not in sys.modules"
    text = subprocess.check_output([sys.executable, "-c", code, "route", "--help"], text=True)
    assert "--fail" in text
    assert "--steps" not in text


@pytest.fixture(scope="module")
def geant(shared):
    paths = [shared / "data/geant" / name for name in ("topology.json", "demands.npz")]
    flags = [f"--topology={paths[0]}", f"--demands={paths[1]}"]
    return flags, [sys.executable, shared / "tools/check_routing.py", *paths]


@pytest.mark.parametrize("fail", [False, True])
@pytest.mark.parametrize(
    ("method", "objective"),
    [(m, o) for m in ("harp", "auto", "scs", "highs", "ecmp") for o in ("mlu", "max_flow")],
)
def test_the_independent_checker_accepts_geant(geant, method, objective, fail):
    flags, checker = geant
    flags = [*flags, "--scale=20", f"--method={method}", f"--objective={objective}"]
    failures = [("de1.de", "fr1.fr", "0"), ("at1.at", "hu1.hu", "0.5")] * fail
    routed(*flags, *(f"--fail={a}:{b}={left}" for a, b, left in failures))
    told = [word for failure in failures for word in ("--fail", *failure)]
    verdict = subprocess.check_output([*checker, "out.json", "--scale=20", *told], text=True)
    assert verdict.startswith("valid")
    if method != "ecmp":
        assert float(verdict.split()[-1]) == pytest.approx(
            1, abs=1e-2 if method == "harp" else 1e-3
        )
