"""Every command and Python call, cold and warm, with peak memory and where the time goes.

The networks are random WANs, which nothing was tuned on. Cold means an empty cache folder.
"""

import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import app, flags

import harp_jax as harp
from benchmarks import measure
from harp_jax.progress import stage, timing

_DATA = flags.DEFINE_string("data", "../shared/data", "Holds geant/topology.json and demands.npz.")
_NODES = flags.DEFINE_list("nodes", "25,100", "The sizes of the networks.")
_PARTS = flags.DEFINE_list("parts", "start,commands,python", "Which tables to make.")
_ONLY = flags.DEFINE_string("only", "", "A pattern for the commands and calls to time.")

_STAGES = "Starting", "Reading", "Finding tunnels", "Compiling", "Working", "Writing"
_INPUTS = "--topology=wan.json --demands=traffic.npz"
_COMMANDS = {
    "generate": "generate --topology=wan.json --out=new.npz",
    "route": f"route {_INPUTS}",
    **{f"route, .{x}": f"route {_INPUTS} --out=out.{x}" for x in ("npz", "json", "csv", "html")},
    "route, max_flow": f"route {_INPUTS} --objective=max_flow --load=2",
    "route, --slots": f"route {_INPUTS} --slots=16",
    "route, --previous": f"route {_INPUTS} --previous=old.json",
    "route, harp": f"route {_INPUTS} --method=harp",
    "route, ecmp": f"route {_INPUTS} --method=ecmp",
    "evaluate": f"evaluate {_INPUTS} --method=harp,auto,ecmp --out=scores.csv",
    "failures": f"failures {_INPUTS} --out=failures.csv",
    "train": f"train {_INPUTS} --steps=20 --batch_size=4 --workdir=NEW",
}


class Run(NamedTuple):
    seconds: float
    gigabytes: float
    stages: dict[str, float]


def run_process(command: Sequence[Any], **environment: str) -> Run:
    def wait() -> tuple[str, Any]:
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=os.environ | environment, **pipes) as process:
            printed, (_, status, usage) = process.stderr.read(), os.wait4(process.pid, 0)
        assert not status, printed
        return printed, usage

    (printed, usage), seconds = measure.timed(wait)
    stages = {name: float(x) for name, x in re.findall(r"(\w[\w ]*) ([\d.]+) s\b", printed)}
    return Run(seconds, measure.peak_gigabytes(usage), stages)


def run_harp(flags: str, **environment: str) -> Run:
    flags = flags.replace("NEW", uuid.uuid4().hex)
    code = "import sys; from harp_jax.cli.console import run; sys.exit(run())"
    return run_process([sys.executable, "-c", code, *flags.split(), "--timings"], **environment)


def by_stage(run: Run) -> list[float | None]:
    """Python's own start and exit count as starting, and any stage of another name as working."""
    seconds = dict.fromkeys(_STAGES, 0.0) | {"Starting": run.seconds - sum(run.stages.values())}
    for name, own in run.stages.items():
        seconds[name if name in _STAGES else "Working"] += own
    return [round(x, 2) or None for x in seconds.values()]


def time_start(data: Path) -> None:
    route = f"route --topology={data}/geant/topology.json --demands={data}/geant/demands.npz"
    empty = {"HARP_JAX_CACHE": "first", "NUMBA_CACHE_DIR": str(Path("numba").resolve())}
    first = run_harp(route, **empty).seconds
    turns = [
        (run_process([sys.executable, "-c", "import jax, flax"]), run_harp(route, **empty))
        for _ in range(5)
    ]
    imports, again = (
        statistics.median(x.seconds for x in each) for each in zip(*turns, strict=True)
    )
    measure.print_header("GEANT", "Seconds", "Over importing JAX and Flax")
    rows = {"The first route": first, "A repeated one": again, "Help": run_harp("--help").seconds}
    for name, seconds in rows.items():
        measure.print_row([name, seconds, seconds / imports])


def write_inputs(nodes: int) -> None:
    network = harp.random_backbone(nodes, seed=2027)
    links = zip(network.links, network.capacities.tolist(), strict=True)
    graph = {
        "directed": True,
        "nodes": [{"id": node} for node in network.nodes],
        "links": [{"source": a, "target": b, "capacity": x} for (a, b), x in links],
    }
    Path("wan.json").write_text(json.dumps(graph))


def time_commands(nodes: int, only: str) -> None:
    for name, command in _COMMANDS.items():
        if re.search(only, name):
            cache = uuid.uuid4().hex
            cold, warm = (run_harp(command, HARP_JAX_CACHE=cache) for _ in range(2))
            first = [cold.seconds, *by_stage(cold)[2:4], cold.gigabytes]
            measure.print_row([nodes, name, *first, warm.seconds, *by_stage(warm), warm.gigabytes])


def python_calls() -> dict[str, Callable[[], Callable[[], Any]]]:
    """Each sets up what it needs, and returns the call."""
    network = harp.read_network("wan.json")

    def series() -> Any:
        return harp.read_demands("traffic.npz", network)

    def router(method: str = "auto") -> Any:
        return harp.Router(network, harp.find_tunnels(network), method)

    def call(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        return lambda: function(*arguments)

    def sweep(router: Any) -> Callable[[], Any]:
        routing, failures = router.route(series()[-1]), harp.single_failures(network)
        return call(harp.sweep_failures, router, routing, failures)

    def train(tunnels: Any, series: Any) -> Callable[[], Any]:
        config = harp.TrainConfig(harp.TransferConfig(), steps=20, batch_size=4)
        return lambda: harp.train(config, tunnels, series, uuid.uuid4().hex)

    return {
        "read_network": lambda: call(harp.read_network, "wan.json"),
        "read_demands": lambda: series,
        "find_tunnels": lambda: call(harp.find_tunnels, network),
        "route": lambda: call(router().route, series()[-1]),
        "route, 16 matrices": lambda: call(router().route, series()[:16]),
        "route, harp": lambda: call(router("harp").route, series()[-1]),
        "write_routing": lambda: call(harp.write_routing, "x.json", router().route(series()[0])),
        "read_routing": lambda: call(harp.read_routing, "old.json"),
        "evaluate": lambda: call(harp.evaluate, [router("harp")], series()[-12:]),
        "sweep_failures": lambda: sweep(router("pdhg")),
        "train": lambda: train(harp.find_tunnels(network), series()),
    }


def time_call(folder: str, name: str) -> list[float | None]:
    os.chdir(folder)
    os.environ["HARP_JAX_CACHE"] = uuid.uuid4().hex
    function = python_calls()[name]()
    with timing() as stages, stage("Working"):
        cold = measure.timed(function)[1]
    warm = measure.warm(function, seconds=1)
    return [cold, stages.get("Compiling"), 1e3 * warm, measure.peak_gigabytes()]


def main(_: Sequence[str]) -> None:
    data, parts, only, home = Path(_DATA.value).resolve(), _PARTS.value, _ONLY.value, Path.cwd()
    os.environ["PYTHONPATH"] = os.pathsep.join([str(home), os.environ.get("PYTHONPATH", "")])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if "start" in parts:
            time_start(data)
        for nodes in map(int, _NODES.value) if {*parts} - {"start"} else ():
            write_inputs(nodes)
            run_harp("generate --topology=wan.json --num_matrices=96 --out=traffic.npz")
            run_harp(f"route {_INPUTS} --snapshot=-2 --out=old.json")
            if "commands" in parts:
                cold = "Cold, s", *_STAGES[2:4], "Peak, GB"
                measure.print_header("Nodes", "harp", *cold, "Warm, s", *_STAGES, "Peak, GB")
                time_commands(nodes, only)
            if "python" in parts:
                measure.print_header(
                    "Nodes", "Call", "Cold, s", "Compiling", "Warm, ms", "Peak, GB"
                )
                for name in filter(re.compile(only).search, python_calls()):
                    measure.print_row(
                        [nodes, name, *measure.in_new_process(time_call, folder, name)]
                    )


if __name__ == "__main__":
    app.run(main)
