"""Input past a limit is refused before it takes the memory, and a long series needs none."""

import dataclasses
import io
import json
import pickle
import resource
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from cases import random_demands, random_network

import harp_jax as harp
from benchmarks.oversized import CASES, write_small_inputs
from harp_jax import memory, spilling
from harp_jax.compilation import CachedJit
from harp_jax.formats.history import write_demands
from harp_jax.units import read_unit

NETWORK = random_network(0, 30)
NETWORK_FILE = {
    "nodes": [{"id": node} for node in NETWORK.nodes],
    "links": [{"source": a, "target": b, "capacity": 1} for a, b in NETWORK.links],
}


def test_input_past_each_limit_is_refused_within_2_gb(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_small_inputs()
    commands = [case.prepare().split() for case in CASES.values()]
    code = "import json, sys, harp_jax.cli.main as x\n"
    code += "for flags in json.loads(sys.argv[1]): print(x.main(flags), file=sys.stderr)"
    cap = f"import resource; resource.setrlimit({resource.RLIMIT_DATA}, (2 * 10**9,) * 2)\n"
    result = subprocess.run(
        [sys.executable, "-c", cap + code, json.dumps(commands)], capture_output=True, text=True
    )
    lines = [
        line for line in result.stderr.splitlines() if line.startswith("harp:") or line.isdigit()
    ]
    assert lines[1::2] == ["2"] * len(CASES), result.stderr
    for case, message in zip(CASES.values(), lines[::2], strict=True):
        assert case.message in message


def test_a_hundred_levels_of_nesting_are_read(tmp_path):
    deep = json.loads("[" * 98 + "]" * 98)
    (tmp_path / "a.json").write_text(json.dumps(NETWORK_FILE | {"graph": {"x": deep}}))
    nodes = "node [ id 0 ] node [ id 1 ] edge [ source 0 target 1 capacity 1 ]"
    (tmp_path / "a.gml").write_text(f"graph [ {nodes} {'x [ ' * 99}{'] ' * 99}]")
    assert [harp.read_network(tmp_path / x).num_nodes for x in ("a.json", "a.gml")] == [30, 2]


def test_a_pickle_that_repeats_its_lists_costs_no_more_than_its_size(tmp_path):
    path = list(NETWORK.links[0])
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(dict.fromkeys(range(10**5), [path] * 10**5)))
    assert harp.read_tunnels(tmp_path / "a.pkl", NETWORK).num_tunnels == 1


def test_an_array_that_is_shorter_than_it_says_is_refused(tmp_path):
    np.save(data := io.BytesIO(), np.zeros((10, 30, 30)))
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr(
            "demands.npy", data.getvalue().replace(b"(10, 30, 30), }    ", b"(999999, 30, 30), }")
        )
    with pytest.raises(harp.InputError, match="not as long as its shape says"):
        harp.read_demands(tmp_path / "a.npz", NETWORK)


def test_a_program_too_large_for_the_device_is_refused_before_it_runs():
    with pytest.raises(harp.InputError, match=r"about 4,000\.\d GB of memory.*fewer tunnels"):
        CachedJit(lambda x: x[:, None] * x[None])(np.ones(10**6, np.float32))


def test_a_container_or_slurm_jobs_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.free_bytes() > 1e6
    (tmp_path / "memory.max").write_text("1000000\n")
    assert memory.free_bytes() < 1e6


@pytest.fixture
def little_memory(monkeypatch):
    def shrink(size):
        monkeypatch.setattr(spilling, "fits_easily", lambda needed: needed <= size)

    return shrink


def peak_of(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layout", ["plain", "reordered and packed", "many files"])
def test_a_series_larger_than_memory_is_read_whole(tmp_path, little_memory, layout):
    network = dataclasses.replace(NETWORK, unit=read_unit("Mbps"))
    series, order = random_demands(0, network, 4_000), np.arange(30)[::-1]
    if layout == "plain":
        write_demands(tmp_path / "a.npz", network, series)
    elif layout == "many files":
        for number, part in enumerate(np.split(series, 100)):
            np.savez(
                tmp_path / f"{number}.npz",
                demands=part / 1e3 if number else part,
                unit="Gbps" if number else "Mbps",
            )
    else:
        stored = (series + np.eye(30))[::-1, order][:, :, order]
        names, times = np.array(network.nodes)[order], -np.arange(4_000)
        np.savez_compressed(tmp_path / "a.npz", demands=stored, nodes=names, timestamps=times)
    little_memory(500_000)
    read, peak = peak_of(lambda: harp.read_demands(tmp_path, network))
    np.testing.assert_allclose(read, series, 1e-15)
    assert peak < series.nbytes / 5


def test_generating_training_and_evaluating_never_hold_a_long_series(
    tmp_path, monkeypatch, little_memory
):
    monkeypatch.chdir(tmp_path)
    Path("wan.json").write_text(json.dumps(NETWORK_FILE))
    Path("paths.json").write_text(json.dumps(NETWORK.links))
    inputs = "--topology=wan.json --tunnels=paths.json --demands=a.npz --scale=2 --predictor=movavg"
    little_memory(500_000)

    def run(count):
        for command in [
            f"generate --topology=wan.json --num_matrices={count} --out=a.npz",
            f"train {inputs} --model=dote --window=0 --hidden_layers=1 --steps=2 --workdir={count}",
            f"evaluate {inputs} --checkpoint={count} --split=test",
        ]:
            assert harp.main(command.split()) == 0

    run(4_096)
    peaks = [peak_of(lambda count=count: run(count))[1] for count in (4_096, 3 * 4_096)]
    assert peaks[1] - peaks[0] < 2 * 4_096 * 30 * 30 * 4 / 4


def test_a_series_too_large_for_the_disk_too_is_refused():
    with pytest.raises(harp.InputError, match="set TMPDIR"):
        spilling.zeros((10**16,))


@pytest.mark.parametrize("suffix", ["json", "csv", "npz"])
def test_a_routing_of_format_1_opens(suffix):
    stored = Path(__file__).parent / "stored/routing_1"
    network = harp.read_network(stored / "links.csv")
    router = harp.Router.fixed(network, harp.read_routing(stored / f"routing.{suffix}"))
    routing = router.route(np.arange(16).reshape(4, 4) / 4)
    document = json.loads((stored / "routing.json").read_text())
    np.testing.assert_allclose(routing.loads, [link["load"] for link in document["links"]], 1e-12)
    assert routing.value == pytest.approx(document["value"], rel=1e-12)
