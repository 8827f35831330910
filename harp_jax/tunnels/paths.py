"""The tunnels of a network, as host arrays."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Self

import numpy as np

from harp_jax.errors import InputError
from harp_jax.network import Network

MAX_SLOTS = 200_000_000


def check_size(num_pairs: int, k: int) -> None:
    if num_pairs * k > MAX_SLOTS:
        raise InputError(
            f"{num_pairs:,} pairs with {k} tunnels each pass the limit of {MAX_SLOTS:,} tunnels; "
            "use fewer tunnels per pair"
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tunnels:
    """Up to K loop-free paths for each pair of nodes that has any.

    A tunnel is the run `links[start : start + hops]`. Runs take a fraction of the memory of the
    padded table, which `padded` builds on request.

    Attributes:
        network: The network whose links the tunnels cross.
        pairs: [pairs, 2] Source and target node indices.
        starts: [pairs, K] Where each tunnel begins in `links`.
        hops: [pairs, K] Its number of links; 0 marks an empty slot.
        links: [total hops] Link indices.
        metric: What measures a tunnel's length: `hops` or a link attribute.
    """

    network: Network
    pairs: np.ndarray
    starts: np.ndarray
    hops: np.ndarray
    links: np.ndarray
    metric: str = "hops"

    @classmethod
    def from_padded(cls, network: Network, table: np.ndarray, *, metric: str = "hops") -> Self:
        """Takes a [pairs, K, hops] table of link indices, padded with -1."""
        table = table[(table >= 0).any((1, 2))]
        hops = (table >= 0).sum(-1, dtype=np.int32)
        links = table[table >= 0].astype(np.int32)
        starts = run_starts(hops)
        rows, slots = np.arange(len(hops)), hops.argmax(1)
        first, last = starts[rows, slots], starts[rows, slots] + hops[rows, slots] - 1
        pairs = np.stack([network.sources[links[first]], network.targets[links[last]]], axis=1)
        return cls(network, pairs, starts, hops, links, metric)

    @staticmethod
    def from_paths(
        network: Network, paths: Iterable[Sequence[str]], *, metric: str = "hops"
    ) -> "Tunnels":
        """Takes paths as node names. A path that is listed twice counts once."""
        from harp_jax.tunnels.listed import PathList

        return PathList(paths).tunnels(network, metric)[0]

    def __repr__(self) -> str:
        return f"Tunnels({self.num_tunnels} for {self.num_pairs} pairs, K={self.k})"

    @property
    def num_pairs(self) -> int:
        return len(self.pairs)

    @property
    def k(self) -> int:
        return self.hops.shape[1]

    @property
    def num_tunnels(self) -> int:
        return int(np.count_nonzero(self.hops))

    @functools.cached_property
    def rows(self) -> np.ndarray:
        """[nodes, nodes] Each pair's row in `pairs`, or -1."""
        rows = np.full((self.network.num_nodes,) * 2, -1, np.int32)
        rows[tuple(self.pairs.T)] = np.arange(self.num_pairs)
        return rows

    @functools.cached_property
    def connects(self) -> np.ndarray:
        """[nodes, nodes] Whether the pair has a tunnel."""
        connects = np.append(self.hops.any(1), False)[self.rows]
        connects.flags.writeable = False  # Routings share it.
        return connects

    @functools.cached_property
    def places(self) -> np.ndarray:
        """[pairs] Where each pair is in a flattened matrix."""
        return np.ravel_multi_index(tuple(self.pairs.T), (self.network.num_nodes,) * 2)

    def paths_of(self, chosen: np.ndarray) -> list[list[str]]:
        """The node names along each tunnel of a [pairs, K] mask."""
        network, hops = self.network, self.hops[chosen]
        entered, starts = network.targets[self.links_of(chosen)], run_starts(hops)
        nodes = np.insert(entered, starts, self.pairs[chosen.nonzero()[0], 0])
        names, ends = network.names[nodes].tolist(), [0, *np.cumsum(hops + 1).tolist()]
        return [names[start:end] for start, end in pairwise(ends)]

    def paths(self, source: str, target: str) -> list[list[str]]:
        """The node names along each tunnel of a pair."""
        row = self.rows[self.network.node_index(source), self.network.node_index(target)]
        own = self.of_rows(slice(row, row + 1) if row >= 0 else slice(0))
        return own.paths_of(own.hops > 0)

    def demands(self, matrices: np.ndarray) -> np.ndarray:
        """[..., nodes, nodes] -> [..., pairs]"""
        flat = matrices.reshape(*matrices.shape[:-2], self.network.num_nodes**2)
        return np.asarray(flat.take(self.places, -1), float)

    def live(self, capacities: np.ndarray) -> np.ndarray:
        """[pairs, K] Whether each slot holds a tunnel whose links are all up."""
        down = np.flatnonzero((capacities <= 0)[self.links])
        ends = np.searchsorted(down, self.starts + self.hops)
        return (self.hops > 0) & (np.searchsorted(down, self.starts) == ends)

    def links_of(self, chosen: np.ndarray | tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """The links, end to end, of tunnels chosen by a [pairs, K] mask or by rows and slots."""
        hops = self.hops[chosen]
        shift = np.repeat(self.starts[chosen] - run_starts(hops), hops)
        shift += np.arange(len(shift))
        return self.links[shift]

    def padded(self) -> np.ndarray:
        """The tunnel-edge table: [pairs, K, hops] link indices, padded with -1."""
        return pad_runs(self.links, self.starts, self.hops, self.hops.max(initial=1), -1)

    def of_rows(self, rows: slice) -> Self:
        """The tunnels of some pairs only."""
        pairs, starts, hops = self.pairs[rows], self.starts[rows], self.hops[rows]
        return dataclasses.replace(self, pairs=pairs, starts=starts, hops=hops)

    def replaced_by(self, other: "Tunnels") -> Self:
        """These tunnels, except that the pairs of `other`, which has the same K, take its own."""
        rows = self.rows[tuple(other.pairs.T)]
        starts, hops = self.starts.copy(), self.hops.copy()
        starts[rows], hops[rows] = other.starts + len(self.links), other.hops
        links = np.concatenate([self.links, other.links])
        return dataclasses.replace(self, starts=starts, hops=hops, links=links)


def run_starts(hops: np.ndarray) -> np.ndarray:
    """Where runs of these lengths begin when they lie end to end."""
    return np.cumsum(hops, dtype=np.int64).reshape(hops.shape) - hops


def pad_runs(
    links: np.ndarray, starts: np.ndarray, hops: np.ndarray, width: int, fill: int
) -> np.ndarray:
    """Lays runs of `links` out along a new last axis of this width."""
    table = np.full((*hops.shape, width), fill, np.int32)
    for position in range(hops.max(initial=0)):
        reaches = hops > position
        table[reaches, position] = links[starts[reaches] + position]
    return table
