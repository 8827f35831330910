"""What ten times the tunnels or matrices cost, and writing Kdl's routing beside solving it."""

import collections
import re
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil
from absl import app, flags

import harp_jax as harp
from benchmarks import instances, measure
from harp_jax.formats.history import write_demands

_DATA = flags.DEFINE_string("data", "../shared/data", "Holds kdl/topology.json.")
_PARTS = flags.DEFINE_list("parts", "tunnels,matrices,shards,writing", "Which tables to make.")
_FORMATS = flags.DEFINE_list("formats", "npz,json,csv", "In which to write Kdl's routing.")


def cost_of(job: Callable[[], Any]) -> tuple[float, float]:
    """Warm seconds, and the most megabytes that the job adds to a process, compilation included."""
    process, ended = psutil.Process(), threading.Event()
    before = peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not ended.wait(0.005):
            peak = max(peak, process.memory_info().rss)

    (watcher := threading.Thread(target=watch)).start()
    job()
    ended.set()
    watcher.join()
    return measure.warm(job), (peak - before) / 1e6


def route_from_scratch(nodes: int, k: int, method: str) -> list[float]:
    """The search, the table and the solve."""
    network = harp.random_backbone(nodes, seed=2027)
    matrix, routings = harp.gravity(network)[0], []

    def job() -> None:
        routing = harp.Router(network, harp.find_tunnels(network, k), method).route(matrix)
        routings[:] = routing.tunnels.num_tunnels, len(routing.tunnels.links), routing.iterations

    return [*cost_of(job), *routings]


def evaluate_series(count: int, method: str) -> list[float]:
    """Reading a series, and comparing a method with the optimum on all of it."""
    network = harp.random_backbone(20, seed=2027)
    router = harp.Router(network, harp.find_tunnels(network), method)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "traffic.npz")
        write_demands(path, network, harp.daily_series(network, "gravity", count))
        return [*cost_of(lambda: harp.evaluate([router], harp.read_demands(path, network))), count]


def compare(name: str, function: Callable[..., list[float]], *sizes: tuple[Any, ...]) -> None:
    small, large = (measure.in_new_process(function, *size) for size in sizes)
    cells = (
        f"{a:,.3g} to {b:,.3g}: {b / a:.1f}" if a else "" for a, b in zip(small, large, strict=True)
    )
    measure.print_row([name, *cells])


def time_writing(data: str, formats: Sequence[str]) -> None:
    network, matrix = instances.read(data, "kdl")
    router = harp.Router(network, harp.find_tunnels(network, 4), "pdhg")
    routing = router.route(matrix)
    solving = measure.warm(lambda: router.route(matrix))
    measure.print_header("Kdl", "Seconds", "Over solving", "MB", "Reading it back, s")
    measure.print_row(["Solving by pdhg", solving])
    with tempfile.TemporaryDirectory() as folder:
        for suffix in formats:
            path = Path(folder, f"routing.{suffix}")
            _, seconds = measure.timed(lambda: harp.write_routing(path, routing))
            _, reading = measure.timed(lambda: harp.read_routing(path))
            size = path.stat().st_size / 1e6
            measure.print_row([f"Writing .{suffix}", seconds, seconds / solving, size, reading])


def measure_shards(data: str, devices: int) -> list[Any]:
    """From the compiled solver of the default method, on Kdl, so it needs no real devices."""
    import jax

    jax.config.update("jax_num_cpu_devices", devices)
    from harp_jax.solvers.driver import _advance

    network, matrix = instances.read(data, "kdl")
    router = harp.Router(network, harp.find_tunnels(network, 4), max_iterations=4, shard=True)
    router.route(matrix)
    sizes = [program.memory_analysis() for program in _advance.programs.values()]
    most = max(
        x.argument_size_in_bytes
        + x.temp_size_in_bytes
        + x.output_size_in_bytes
        - x.alias_size_in_bytes
        for x in sizes
    )
    lines = next(iter(_advance.programs.values())).as_text().splitlines()
    exchanges = collections.Counter(
        (line.count("while/body"), re.sub(r"\{.*?\}", "", found[1]))
        for line in lines
        if (found := re.search(r"= (.*) all-\w+\(", line))
    )
    listed = "; ".join(
        f"{n} of {shape} at depth {depth}" for (depth, shape), n in exchanges.items()
    )
    return [devices, most / 1e6, most * devices / router.tunnels.hops.size, listed]


def main(_: Sequence[str]) -> None:
    if "tunnels" in _PARTS.value:
        measure.print_header("Growth", "Seconds", "MB", "Tunnels", "Hops", "Iterations")
        for method in ("auto", "harp"):
            compare(f"Nodes, {method}", route_from_scratch, (150, 8, method), (473, 8, method))
            compare(f"K, {method}", route_from_scratch, (150, 4, method), (150, 40, method))
    if "matrices" in _PARTS.value:
        measure.print_header("Growth", "Seconds", "MB", "Matrices")
        for method in ("auto", "harp"):
            compare(f"Series, {method}", evaluate_series, (256, method), (2_560, method))
    if "shards" in _PARTS.value:
        measure.print_header("Devices", "MB on each", "Bytes a tunnel", "Exchanges, by loop depth")
        for devices in (1, 2, 8):
            measure.print_row(measure.in_new_process(measure_shards, _DATA.value, devices))
    if "writing" in _PARTS.value:
        measure.in_new_process(time_writing, _DATA.value, _FORMATS.value)


if __name__ == "__main__":
    app.run(main)
