"""Writes a routing as JSON, CSV or NPZ."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from harp_jax.errors import InputError
from harp_jax.files import PathLike, check_writable, replacing
from harp_jax.formats.spreadsheet import as_text, csv_writer
from harp_jax.routing import FORMAT, Routing


def write_routing(path: PathLike, routing: Routing, **notes: Any) -> None:
    """Writes the format that the suffix names. `notes` join the summary of JSON and NPZ files."""
    check_writable(path, _WRITERS)
    with replacing(path) as partial:
        _WRITERS[Path(path).suffix.lower()](partial, routing, routing.summary() | notes)


def _write_json(path: Path, routing: Routing, summary: dict[str, Any]) -> None:
    """One record a line, so that a large routing never has to be in memory as a whole."""
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False).encode
    with path.open("w", encoding="utf-8") as file:
        file.write(encode(summary).removesuffix("}"))
        for records in (routing.routes, routing.links, routing.unroutable):
            file.write(f',\n"{records.__name__}": [')
            for number, record in enumerate(records()):
                file.write(f"{',' if number else ''}\n{encode(record)}")
            file.write("]")
        file.write("}\n")


def _write_csv(path: Path, routing: Routing, summary: dict[str, Any]) -> None:
    if routing.tunnels is None:
        raise InputError("ECMP has too many paths here to list; write its loads as .json or .npz")
    quoted = {node: json.dumps(node, ensure_ascii=False) for node in routing.network.nodes}
    extras = [] if routing.weights is None else ["weight", "admitted"]
    extras = extras if routing.objective == "max_flow" else extras[:1]
    names = {node: as_text(node) for node in routing.network.nodes}
    with csv_writer(
        path, ["source", "target", "demand", "path", "share", "format", *extras]
    ) as writer:
        for records in (routing.routes(), routing.unroutable()):
            for route in records:
                pair = [names[route["source"]], names[route["target"]], route["demand"]]
                for tunnel in route.get("tunnels", [{"path": [], "share": 0.0}]):
                    more = (tunnel.get(name, route.get(name, 0)) for name in extras)
                    nodes = f"[{', '.join([quoted[node] for node in tunnel['path']])}]"
                    writer.writerow([*pair, nodes, tunnel["share"], FORMAT, *more])


def _write_npz(path: Path, routing: Routing, summary: dict[str, Any]) -> None:
    network, tunnels = routing.network, routing.tunnels
    arrays = {name: np.inf if value is None else value for name, value in summary.items()} | {
        "nodes": np.array(network.nodes),
        "demands": routing.demands,
        "routable": routing.routable,
        "link_source": network.sources,
        "link_target": network.targets,
        "capacity": routing.capacities,
        "load": routing.loads,
        "price": routing.prices,
    }
    if tunnels is not None:
        arrays |= {
            "pairs": tunnels.pairs,
            "share": routing.splits,
            "live": tunnels.live(routing.capacities),
            "path_start": tunnels.starts,
            "path_hops": tunnels.hops,
            "path_links": tunnels.links.astype(np.min_scalar_type(network.num_links)),
        }
    if routing.weights is not None:
        arrays["weight"] = routing.weights
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


_WRITERS = {".json": _write_json, ".csv": _write_csv, ".npz": _write_npz}
SUFFIXES = tuple(_WRITERS)
