"""Demands as a file states them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harp_jax import spilling
from harp_jax.errors import InputError, counted
from harp_jax.formats.numbers import Place
from harp_jax.network import Network
from harp_jax.units import Unit

_MOST_FROM_ROWS = 20_000_000_000


class Traffic(NamedTuple):
    series: np.ndarray  # [time, nodes, nodes] In the network's order of nodes.
    times: np.ndarray | None = None  # [time] Numbers or dates.
    unit: Unit | None = None
    notes: tuple[str, ...] = ()


def node_indices(network: Network, names: Sequence[str], place: Place) -> np.ndarray:
    indices = np.empty(len(names), np.int32)
    for index, name in enumerate(names):
        try:
            indices[index] = network.node_index(name)
        except InputError as error:
            raise InputError(f"{place(index)}: {error}") from None
    return indices


def summed(
    size: int, times: np.ndarray | int, sources: np.ndarray, targets: np.ndarray, rates: np.ndarray
) -> Traffic:
    """Matrices of this size from listed demands, by their indices. Repeated ones add."""
    count = int(np.max(times, initial=0)) + 1
    if count > (most := _MOST_FROM_ROWS // size**2):
        raise InputError(
            f"{count:,} distinct times, and this network's limit is {most:,}; "
            "give the rows of one matrix the same time, or split the file"
        )
    cells = sources * size + targets + np.multiply(times, size**2, dtype=int)
    series, listed = (spilling.zeros((count * size**2,), dtype) for dtype in (float, bool))
    np.add.at(series, cells, rates.astype(float, copy=False))
    listed[cells] = True
    repeats = len(cells) - np.count_nonzero(listed)
    notes = (f"added {counted(int(repeats), 'repeated demand')}",) if repeats else ()
    return Traffic(series.reshape(count, size, size), notes=notes)


def in_network_order(demands: np.ndarray, indices: np.ndarray, size: int) -> np.ndarray:
    """[..., listed, listed] -> [..., size, size] Nodes that are not listed have no demand."""
    if np.array_equal(indices, np.arange(size)):
        return demands
    ordered = spilling.zeros((*demands.shape[:-2], size, size), demands.dtype)
    ordered[..., indices[:, None], indices] = demands
    return ordered


def by_node_number(demands: np.ndarray, network: Network) -> Traffic:
    """Matrices whose row `i` is the node named `i`, wherever the topology lists it."""
    size = network.num_nodes
    if demands.shape[-2:] != (size, size) or set(network.nodes) != set(map(str, range(size))):
        raise InputError(
            f"its matrices are for nodes 0 to {demands.shape[-1] - 1}, and the topology has "
            "others; give the topology that goes with it"
        )
    indices = np.array([network.node_indices[str(number)] for number in range(size)])
    return Traffic(network.checked_series(in_network_order(demands, indices, size)))
