"""Reads the paths and shares back out of a routing file."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from harp_jax.errors import InputError
from harp_jax.files import PathLike, load_json, naming
from harp_jax.formats.kinds import kind_of
from harp_jax.formats.sheet import Sheet
from harp_jax.network import Network
from harp_jax.npz import load_arrays
from harp_jax.plans import Plan
from harp_jax.progress import stage
from harp_jax.routing import FORMAT
from harp_jax.tunnels.listed import PathList
from harp_jax.tunnels.paths import Tunnels

_NO_PATH = 'give a path such as ["a", "b"], and a number for its share'
_ROUNDING = 0.01  # A spreadsheet may have saved shares with few digits.
_NO_ROUTING = "give a routing that `harp route --out` wrote"


@stage("Reading")
def read_routing(path: PathLike) -> Plan:
    """Reads a `.json`, `.csv` or `.npz` routing. Its network may have changed since."""
    with naming(path):
        kind = kind_of(path)
        if kind == "npz":
            tunnels, splits = _from_arrays(load_arrays(path))
        else:
            paths = PathList()
            tunnels, splits = _plan(paths, (_in_json if kind == "json" else _in_csv)(path, paths))
        totals = splits.sum(1, keepdims=True)
        if len(wrong := np.flatnonzero(~(splits >= 0).all(1) | (totals[:, 0] > 1 + _ROUNDING))):
            source, target = (tunnels.network.nodes[end] for end in tunnels.pairs[wrong[0]])
            raise InputError(
                f"the shares from {source} to {target} are {splits[wrong[0]].tolist()}; "
                "give numbers from 0 up that sum to at most 1"
            )
        return Plan(tunnels, splits / np.maximum(totals, 1))


def _check_format(version: Any) -> None:
    if str(version) != str(FORMAT):
        raise InputError(f"routing format {version} is unknown here; upgrade harp_jax")


def _added(paths: PathList, nodes: Any) -> int | None:
    """The path's index, if it is one."""
    try:
        return paths.add(nodes) if isinstance(nodes, list) and len(nodes) > 1 else None
    except TypeError:
        return None


def _in_json(path: PathLike, paths: PathList) -> dict[int, float]:
    """Adds the file's paths, and returns the share of each by its index."""

    def compact(record: dict[str, Any]) -> Any:
        # The names of a large file's paths would take ten times its size.
        return (_added(paths, record["path"]), record.get("share")) if "path" in record else record

    document, shares = load_json(path, compact), {}
    try:
        for number, route in enumerate(document["routes"], start=1):
            for tunnel in route["tunnels"]:
                if not isinstance(tunnel, tuple):
                    raise TypeError
                if tunnel[0] is None or not isinstance(tunnel[1], int | float):
                    raise InputError(f"route {number}: {_NO_PATH}")
                shares[tunnel[0]] = tunnel[1]
    except (KeyError, TypeError):
        raise InputError(f"it lacks routes with tunnels, paths and shares; {_NO_ROUTING}") from None
    _check_format(document.get("format", FORMAT))
    return shares


def _in_csv(path: PathLike, paths: PathList) -> dict[int, float]:
    sheet = Sheet(path, lambda row: {"path", "share"} <= {*map(str.lower, row)}, "path,share")
    column, shares = {name.lower(): index for index, name in enumerate(sheet.header)}, {}
    sheet.load([column["share"]])
    for version in sheet.labels(column["format"]).texts if "format" in column else []:
        _check_format(version)
    values = sheet.rates([column["share"]], None).values[:, 0].tolist()
    for row, text in enumerate(sheet.labels(column["path"]).each()):
        try:
            nodes = json.loads(text)
        except ValueError:
            nodes = None
        if nodes != []:  # That stands for a pair with no tunnel.
            if (index := _added(paths, nodes)) is None:
                raise InputError(f"{sheet.place(row)}: {_NO_PATH}")
            shares[index] = values[row]
    return shares


def _plan(paths: PathList, shares: dict[int, float]) -> Plan:
    if not shares:
        raise InputError("it lists no paths; give a routing that has some")
    tunnels, places = paths.tunnels(paths.own_network())
    splits = np.bincount(places[list(shares)], list(shares.values()), tunnels.hops.size)
    return Plan(tunnels, splits.reshape(tunnels.hops.shape))


def _from_arrays(arrays: dict[str, np.ndarray]) -> Plan:
    names = "nodes link_source link_target pairs path_start path_hops path_links share format"
    if missing := [name for name in names.split() if name not in arrays]:
        raise InputError(f"it lacks {', '.join(missing)}; {_NO_ROUTING}")
    nodes, sources, targets, pairs, starts, hops, links, splits, version = map(
        arrays.__getitem__, names.split()
    )
    _check_format(version)

    def within(indices: np.ndarray, size: int) -> bool:
        return (
            indices.dtype.kind in "iu"
            and 0 <= indices.min(initial=0) <= indices.max(initial=0) < size
        )

    # Compiled code follows these indices without checking them.
    if not (
        (nodes.ndim, sources.ndim, links.ndim, hops.ndim, splits.dtype.kind) == (1, 1, 1, 2, "f")
        and (starts.shape, splits.shape, pairs.shape) == (hops.shape, hops.shape, (len(hops), 2))
        and sources.shape == targets.shape
        and all(within(x, len(nodes)) for x in (sources, targets, pairs, hops))
        and within(links, len(sources))
        and all(within(x, len(links) + 1) for x in (starts, starts + hops))
    ):
        raise InputError(f"its arrays do not fit each other; {_NO_ROUTING}")
    network = _network(nodes, zip(nodes[sources], nodes[targets], strict=True))
    if network.num_links != len(sources) or not hops.any():
        raise InputError(f"it repeats a link or lists no path; {_NO_ROUTING}")
    tunnels = Tunnels(
        network, pairs, starts.astype(int), hops.astype(np.int32), links.astype(np.int32)
    )
    return Plan(tunnels, splits.astype(float))


def _network(nodes: Iterable[str], links: Iterable[tuple[str, str]]) -> Network:
    return Network.from_links(nodes, ((a, b, {"capacity": 1}) for a, b in links))
