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
from harp_jax.files import PathLike, load_json, naming
from harp_jax.formats.node_link import parse_node_link
from harp_jax.network import Network


def read_network(source: PathLike, *, default_capacity: float | None = None) -> Network:
    """Reads a node-link JSON file, or a TopoHub network such as `sndlib/germany50`.

    Args:
        source: A file wins over a TopoHub name that is spelled the same.
        default_capacity: For links that state none. Without it a file that has such links is
            refused, and a TopoHub network, which never has capacities, gets equal ones.
    """
    with naming(source):
        if Path(source).exists():
            return parse_node_link(load_json(source), default_capacity=default_capacity)
        capacity = 1.0 if default_capacity is None else default_capacity
        network = parse_node_link(
            _from_topohub(str(source)), default_capacity=capacity, by_name=True
        )
    return _with_equal_capacities(network) if default_capacity is None else network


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
