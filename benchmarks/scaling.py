"""What ten times the tunnels or matrices cost, and writing Kdl's routing beside solving it."""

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
_PARTS = flags.DEFINE_list("parts", "tunnels,matrices,writing", "Which tables to make.")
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
    if "writing" in _PARTS.value:
        measure.in_new_process(time_writing, _DATA.value, _FORMATS.value)


if __name__ == "__main__":
    app.run(main)
