"""Caches, progress and Ctrl-C."""

import functools
import gc
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from cases import random_demands, random_network

import harp_jax as harp
from harp_jax import cache, compilation, progress
from harp_jax.compilation import CachedJit, forget_programs
from harp_jax.tunnels import search

HARP = [sys.executable, "-c", "import sys, harp_jax.cli.console as x; sys.exit(x.run())"]
NETWORK = random_network(1)


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("HARP_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/entries"


@pytest.fixture
def work(monkeypatch):
    """Routes as a new process would, and says what that had to do anew."""
    done, find, jit = set(), search._search, compilation.outer_jit
    monkeypatch.setattr(search, "_search", lambda *x: done.add("search") or find(*x))
    monkeypatch.setattr(compilation, "outer_jit", lambda *x, **y: done.add("trace") or jit(*x, **y))

    def route():
        done.clear()
        forget_programs()
        plan = harp.Plan(tunnels := harp.find_tunnels(NETWORK, 3), 0.25 * (tunnels.hops > 0))
        routing = harp.Router.fixed(NETWORK, plan).route(random_demands(0, NETWORK))
        return pytest.approx(routing.loads.tolist(), rel=1e-12), set(done)

    return route


def test_a_second_run_neither_searches_nor_traces(entries, work):
    loads, done = work()
    assert done == {"search", "trace"}
    assert work() == (loads.expected, set())


@pytest.mark.parametrize("fault", ["cut", "one bit", "others may write", "below a file", "off"])
def test_a_spoiled_or_unusable_cache_costs_only_time(entries, work, fault, monkeypatch, capfd):
    loads, _ = work()
    for entry in entries.iterdir():
        data = bytearray(entry.read_bytes())
        data[data.index(b"NUMPY") + 130] ^= fault == "one bit"
        entry.write_bytes(data[: 100 if fault == "cut" else None])
    if fault == "others may write":
        entries.chmod(0o777)
    elif fault in ("below a file", "off"):
        monkeypatch.setenv("HARP_JAX_CACHE", "off" if fault == "off" else str(entry / "cache"))
    assert work() == (loads.expected, {"search", "trace"})
    assert (work()[1] == set()) == (fault in ("cut", "one bit"))
    assert capfd.readouterr().err == ""


def test_a_new_process_trains_on_with_the_cached_step(entries, tmp_path):
    """SOAP calls LAPACK, which nothing loads where nothing is traced."""
    flags = "train --topology=sndlib/pdh --demands=gravity --k=2 --model=teal --layers=1 --steps=12"
    assert harp.main([*flags.split(), f"--workdir={tmp_path / 'first'}"]) == 0
    subprocess.run([*HARP, *flags.split(), "--workdir=second"], cwd=tmp_path, check=True)
    first, second = (harp.load_model(tmp_path / name)[1] for name in ("first", "second"))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-2), first, second)


def test_tunnels_are_kept_by_all_that_decides_them(entries, monkeypatch):
    down = NETWORK.capacities * (np.arange(NETWORK.num_links) > 1)
    links = [(*link, {"capacity": 1}) for link in NETWORK.links]
    renamed = [(a[::-1], b[::-1], x) for a, b, x in links]
    cases = [
        (NETWORK, {}),
        (NETWORK, {"k": 2}),
        (NETWORK, {"rule": "disjoint"}),
        (NETWORK, {"metric": "weight"}),
        (NETWORK, {"capacities": down}),
        (harp.Network.from_links(NETWORK.nodes[::-1], links), {}),
        (harp.Network.from_links(NETWORK.nodes, links[::-1]), {}),
        (harp.Network.from_links([x[::-1] for x in NETWORK.nodes], renamed), {}),
        (random_network(2), {}),
    ]

    def all_paths():
        found = (harp.find_tunnels(network, **options) for network, options in cases)
        return [[x.paths(a, b) for a in x.network.nodes for b in x.network.nodes] for x in found]

    first, again = all_paths(), all_paths()
    monkeypatch.setenv("HARP_JAX_CACHE", "off")
    assert first == again == all_paths()


def test_code_from_outside_the_package_is_kept_by_what_it_computes(entries):
    def doubled(factor):
        return CachedJit(lambda x: factor * x)(np.ones(2, np.float32)).tolist()

    assert [doubled(2), doubled(3), doubled(2)] == [[2, 2], [3, 3], [2, 2]]
    assert len(list(entries.iterdir())) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory maps")
def test_a_process_frees_its_programs_before_its_memory_maps_run_out(monkeypatch):
    function, client = CachedJit(lambda x: x + 1), jax.devices()[0].client
    monkeypatch.setattr(compilation, "_MOST_MAPS", 0)
    counts = []
    for size in range(1, 6):
        assert function(np.ones(size, np.float32)).tolist() == [2] * size
        gc.collect()
        counts.append(len(client.live_executables()))
    assert counts[-1] <= counts[0]


def test_runs_that_share_a_cache_keep_it_within_bounds_and_never_mix_entries(entries, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 50_000)
    entries.mkdir(0o700, parents=True)
    (entries / "mine.npz").write_bytes(bytes(60_000))

    def use(seed):
        hits = 0
        for number in np.random.default_rng(seed).integers(9, size=150).tolist():
            if (found := cache.load(entry := cache.entry_for(number))) is None:
                cache.store(entry, {"x": np.full(1_000, number)})
            else:
                hits += 1
                assert (found["x"] == number).all()
        return hits

    with ThreadPoolExecutor(4) as pool:
        assert min(pool.map(use, range(4))) > 0
    cache.store(cache.entry_for("last"), {"x": np.zeros(1_000)})
    assert cache.load(cache.entry_for("last")) is not None
    assert 100_000 < sum(x.stat().st_size for x in entries.iterdir()) <= 60_000 + 50_000


def test_only_slow_work_shows_progress_and_each_stage_has_its_own_time(monkeypatch, capsys):
    with progress.stage("Quick", shown=True):
        pass
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "_DELAY", 0.1)
    with progress.timing() as seconds, progress.stage("Outer", 4, shown=True) as outer:
        outer.done = 1
        with progress.stage("Inner"):
            progress.report("iteration 8")
            time.sleep(0.5)
    line = capsys.readouterr().err
    assert re.fullmatch(r"\[00:00\] Outer \(25%, 00:0\d left\): Inner \(iteration 8\)\n", line)
    assert 0 <= seconds["Outer"] < 0.5 <= seconds["Inner"]


def test_ctrl_c_ends_a_command_that_is_stuck_in_native_code_and_leaves_no_file(tmp_path):
    stuck = (
        "import ctypes, numpy; libc = ctypes.CDLL(None); lock = ctypes.create_string_buffer(64)\n"
    )
    stuck += (
        "def save(*_, **__): print(flush=True); [libc.pthread_mutex_lock(lock) for _ in 'ab']\n"
    )
    stuck += "numpy.savez = save\n"
    # Tests that run in the background hand on an ignored SIGINT.
    stuck += "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [*HARP[:2], stuck + HARP[2], "generate", "--topology=sndlib/pdh", "--out=a.npz"]
    (tmp_path / "a.npz").write_text("earlier")
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            assert len([*tmp_path.iterdir()]) == 2
            job.send_signal(signal.SIGINT)
            assert job.wait(20) == 130
        finally:
            job.kill()
    assert [x.read_text() for x in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("flags", "unneeded"),
    [
        ("--help", "numpy"),
        ("train --help", "jax flax"),
        ("generate --topology=sndlib/pdh --out=a.npz", "jax flax"),
        ("route --topology=missing.json", "jax flax"),
        ("route --topology=sndlib/pdh --method=ecmp", "cvxpy matplotlib optax orbax pandas"),
    ],
)
def test_a_command_imports_no_heavy_library_that_it_does_not_use(flags, unneeded, tmp_path):
    code = "import sys, harp_jax.cli.console as x; x.run(); print(*sys.modules)"
    printed = subprocess.check_output([*HARP[:2], code, *flags.split()], cwd=tmp_path, text=True)
    assert not {*unneeded.split()} & {*printed.splitlines()[-1].split()}
