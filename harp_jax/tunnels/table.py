"""The tunnels as device arrays: each is two segments, and so is each segment, down to a table.

Axis letters, here and wherever arrays are on a device: E links, P pairs, K tunnels of a pair.
Pairs come last so that vector lanes are full. E and P are padded up to `bucket` sizes, so that
similar networks share compiled code.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np
from flax import struct
from numpy.typing import ArrayLike

from harp_jax.tunnels.paths import Tunnels

PAIRS = "pairs"  # The axis of a sharded table's mesh.


class Cut(struct.PyTreeNode):
    """Paths as two segments of the next level, whose last segment is always empty.

    An empty half has an index out of range, which a gather clips to that segment. A scatter drops
    it, as updates to one place would wait for each other.
    """

    first: jax.Array  # [paths, 1] The shape that XLA indexes with.
    second: jax.Array  # [paths, 1]
    first_hops: jax.Array  # [paths]


class Users(struct.PyTreeNode):
    """The paths that use each segment or link, in rows of equal width.

    On an accelerator, gathering and summing these takes half as long as a scatter of the paths.
    """

    paths: jax.Array  # [rows, width] Padded with an index out of range.
    used: jax.Array  # [rows] Ascending.


class Table(struct.PyTreeNode):
    """The tunnel-edge table, with the halves that tunnels share stored once.

    With a mesh, each device has the table of its own pairs, and the arrays join them end to end.
    """

    hops: jax.Array  # [K, P] 0 marks an empty slot.
    cuts: tuple[Cut, ...]  # The first cuts the [K, P] tunnels; each next, the halves before it.
    base: jax.Array  # [hops, segments] The last halves' links, padded with an index out of range.
    num_links: int = struct.field(pytree_node=False)
    users: tuple[Users, ...] = ()  # On an accelerator: of each cut's halves, and then of the links.
    mesh: jax.sharding.Mesh | None = struct.field(pytree_node=False, default=None)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.hops.shape

    @property
    def partition(self) -> Self:
        """Along which axis each array is sharded."""
        first, last = jax.P(PAIRS), jax.P(None, PAIRS)
        return jax.tree.map(lambda _: first, self).replace(hops=last, base=last)


def bucket(size: int, *, bits: int = 5) -> int:
    """Rounds up to a number with this many significant bits."""
    step = 1 << max(int(size).bit_length() - bits, 0)
    return max(-(-int(size) // step) * step, 1)


def padded_to(values: ArrayLike, size: int, fill: float = 0) -> np.ndarray:
    """Extends the last axis to this size."""
    values = np.asarray(values)
    result = np.full((*values.shape[:-1], size), fill, values.dtype)
    result[..., : values.shape[-1]] = values
    return result


class Sizes(NamedTuple):
    """The padded sizes that a group of networks share."""

    k: int
    pairs: int
    links: int
    nodes: int
    by_hops: tuple[int, ...]  # The most tunnels of 1, 2, ... hops that any network has.

    @classmethod
    def fitting(cls, group: Sequence[Tunnels]) -> Self:
        each = [(t.k, t.num_pairs, t.network.num_links, t.network.num_nodes) for t in group]
        k, pairs, links, nodes = np.max(each, axis=0).tolist()
        longest = max(t.hops.max(initial=0) for t in group)
        counts = np.max([np.bincount(t.hops.ravel(), minlength=longest + 1) for t in group], axis=0)
        return cls(k, bucket(pairs), bucket(links), bucket(nodes), tuple(counts[1:].tolist()))

    def slots(self, values: np.ndarray) -> np.ndarray:
        """[pairs, k] -> [K, P]"""
        return padded_to(padded_to(values, self.k).T, self.pairs)
