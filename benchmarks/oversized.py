"""Input just past each limit. Run as a module, it times the refusals under a cap of 2 GB."""

import contextlib
import json
import resource
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from benchmarks import measure

CAP = 2 * 10**9

_NODES, _LINKS = 5_001, 250_001
_SMALL = "--topology=small.csv --demands=ones"


class Case(NamedTuple):
    prepare: Callable[[], str]  # Writes files into the current folder, and returns a command.
    message: str


def write_small_inputs() -> None:
    _csv("small.csv", _ring(5))


def _ring(nodes: int) -> list[tuple[int, int]]:
    return [(node, (node + 1) % nodes) for node in range(nodes)]


def _dense(links: int) -> Iterable[tuple[int, int]]:
    return ((link // 500, 600 + link % 500) for link in range(links))


def _written(name: str, text: str) -> str:
    Path(name).write_text(text)
    return name


def _csv(name: str, links: Iterable[tuple[int, int]]) -> str:
    return _written(name, "source,target,capacity\n" + "".join(f"{a},{b},1\n" for a, b in links))


def _json(name: str, nodes: int, links: Iterable[tuple[int, int]]) -> str:
    listed = [{"source": a, "target": b, "capacity": 1} for a, b in links]
    return _written(name, json.dumps({"nodes": [{"id": x} for x in range(nodes)], "links": listed}))


def _gml(name: str, links: Iterable[tuple[int, int]]) -> str:
    edges = "".join(f"edge [ source {a} target {b} ]\n" for a, b in links)
    return _written(name, f"graph [\n{edges}]")


def _graphml(name: str, nodes: int) -> str:
    listed = "".join(f'<node id="{x}"/>' for x in range(nodes))
    return _written(name, f"<graphml><graph>{listed}</graph></graphml>")


def _hollow(name: str, size: float) -> str:
    with Path(name).open("wb") as file:
        file.truncate(int(size))
    return name


def _inflating(name: str, entry: str, size: float) -> str:
    """An archive whose directory says that it unpacks to this size."""
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr(entry, "")
        archive.getinfo(entry).file_size = int(size)
    return name


def _timed_rows(name: str, count: int) -> str:
    return _written(
        name, "time,source,target,demand\n" + "".join(f"{x},0,1,1\n" for x in range(count))
    )


def _route(topology: str, more: str = "") -> str:
    return f"route --topology={topology} --demands=gravity {more}"


def _demands(name: str, topology: str = "small.csv") -> str:
    return f"route --topology={topology} --demands={name}"


CASES = {
    "Nodes, JSON": Case(lambda: _route(_json("n.json", 100 * _NODES, [])), "limit is 5,000"),
    "Nodes, CSV": Case(lambda: _route(_csv("n.csv", _ring(_NODES))), "limit is 5,000"),
    "Nodes, GraphML": Case(lambda: _route(_graphml("n.graphml", 100 * _NODES)), "limit is 5,000"),
    "Links, JSON": Case(lambda: _route(_json("l.json", 1_200, _dense(_LINKS))), "is 250,000"),
    "Links, CSV": Case(lambda: _route(_csv("l.csv", _dense(_LINKS))), "is 250,000"),
    "Links, GML": Case(lambda: _route(_gml("l.gml", _dense(_LINKS))), "is 250,000"),
    "Tunnels of a pair": Case(lambda: f"route {_SMALL} --k=129", "128"),
    "Tunnels": Case(lambda: _route(_csv("t.csv", _ring(5_000)), "--k=9"), "200,000,000 tunnels"),
    "Memory for tunnels": Case(lambda: _route(_csv("m.csv", _ring(2_000))), "lower --k"),
    "A topology's size": Case(lambda: _route(_hollow("s.json", 1.01e8)), "limit is 100 MB"),
    "A file's size": Case(lambda: _demands(_hollow("s.csv", 5.1e10)), "limit is 50,000 MB"),
    "Memory for a file": Case(
        lambda: f"route {_SMALL} --previous={_hollow('r.json', 1e9)}", "GB is free"
    ),
    "Unpacked size": Case(lambda: _demands(_inflating("z.npz", "demands.npy", 2e12)), "1,000 GB"),
    "Memory for arrays": Case(lambda: _demands(_inflating("y.npz", "x.npy", 1e10)), "GB is free"),
    "Nesting, JSON": Case(lambda: _route(_written("d.json", "[" * 10**6)), "levels deep"),
    "Nesting, GML": Case(
        lambda: _route(_written("d.gml", "graph [ " + "x [ " * 10**5)), "levels deep"
    ),
    "Matrices": Case(
        lambda: "generate --topology=small.csv --num_matrices=10000001 --out=a.npz", "10,000,000"
    ),
    "Times in rows": Case(
        lambda: _demands(_timed_rows("r.csv", 801), _csv("b.csv", _ring(5_000))), "limit is 800"
    ),
    "Pairs of links": Case(
        lambda: f"failures --topology={_csv('p.csv', _dense(1_500))} --demands=ones --link_pairs",
        "1,000,000",
    ),
}


def main() -> None:
    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))

    harp = [sys.executable, "-c", "import sys, harp_jax.cli.console as x; sys.exit(x.run())"]
    measure.print_header("Limit", "Status", "Seconds", "Names the limit")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_small_inputs()
        for name, case in CASES.items():
            command = [*harp, *case.prepare().split()]
            result, seconds = measure.timed(
                lambda: subprocess.run(command, capture_output=True, text=True, preexec_fn=cap)
            )
            measure.print_row([name, result.returncode, seconds, case.message in result.stderr])


if __name__ == "__main__":
    main()
