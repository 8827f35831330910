"""Finds the network that a path or a TopoHub name stands for."""

import contextlib
import dataclasses
import math
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import topohub

from harp_jax.errors import InputError
from harp_jax.files import PathLike, check_file, load_json, naming
from harp_jax.formats import sndlib, zoo
from harp_jax.formats.csv_links import list_csv_links
from harp_jax.formats.dote_layout import list_nnet
from harp_jax.formats.harp_layout import read_manifest
from harp_jax.formats.kinds import kind_of
from harp_jax.formats.listing import build_network
from harp_jax.formats.node_link import list_node_link
from harp_jax.network import Network
from harp_jax.progress import stage
from harp_jax.units import Unit, read_unit

MAX_TOPOLOGY_BYTES = 100_000_000


@stage("Reading")
def read_network(
    source: PathLike, *, default_capacity: float | str | None = None, unit: str | None = None
) -> Network:
    """Reads a topology file, or a TopoHub network such as `sndlib/germany50`.

    Args:
        source: A file wins over a TopoHub name that is spelled the same.
        default_capacity: For links that state none: a number in the file's unit, or a text such as
            `10G`. Without it a file that has such links is refused, and a TopoHub network, which
            never has capacities, gets equal ones.
        unit: Such as `Mbps`, for a file that states none.
    """
    given = read_unit(unit)
    with naming(source):
        if Path(source).exists():
            return _read_file(source, default_capacity, given)
        listing = list_node_link(_from_topohub(str(source)), by_name=True)
        if default_capacity is None:
            return _with_equal_capacities(build_network(listing, 1.0, None))
        return build_network(listing, default_capacity, given)


def _read_file(path: PathLike, default_capacity: float | str | None, unit: Unit | None) -> Network:
    check_file(path, limit=MAX_TOPOLOGY_BYTES)
    match kind := kind_of(path):
        case "json":
            listing = list_node_link(load_json(path))
        case "csv":
            listing = list_csv_links(path, unit)
        case "gml":
            listing = zoo.list_gml(path)
        case "graphml":
            listing = zoo.list_graphml(path)
        case "nnet":
            listing = list_nnet(path)
        case "manifest":
            with naming(last := read_manifest(path)[-1].topology):
                return _read_file(last, default_capacity, unit)
        case "sndlib" | "sndlib_xml":
            instance = sndlib.read_native(path) if kind == "sndlib" else sndlib.read_xml(path)
            network = build_network(sndlib.list_sndlib(instance), default_capacity, unit)
            carried = sndlib.sndlib_demands(instance, network).series[0]
            return dataclasses.replace(network, demands=carried if instance["DEMANDS"] else None)
        case _:
            raise InputError(
                "this kind of file holds no topology; give it as --demands or --tunnels, "
                "and its network as --topology"
            )
    return build_network(listing, default_capacity, unit)


def _from_topohub(name: str) -> Any:
    with contextlib.suppress(KeyError), warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)  # TopoHub leaves its file open.
        if re.fullmatch(r"[\w-]+(/[\w-]+)+", name):
            return topohub.get(name)
    raise InputError("no such file or TopoHub network; give a path, or a name like sndlib/polska")


def _with_equal_capacities(network: Network) -> Network:
    """A round capacity that all demand fits in, so that the guess never shows as an overload."""
    carried = 0 if network.demands is None else network.demands.sum()
    total = carried or network.num_nodes * (network.num_nodes - 1)
    capacities = np.full(network.num_links, 10.0 ** math.ceil(math.log10(total)))
    return dataclasses.replace(network, capacities=capacities, capacity_origin="equal")
