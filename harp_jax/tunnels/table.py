"""The tunnels as device arrays: each is two segments, and so is each segment, down to a table.

Axis letters, here and wherever arrays are on a device: E links, P pairs, K tunnels of a pair.
Pairs come last so that vector lanes are full. E and P are padded up to `bucket` sizes, so that
similar networks share compiled code.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np
from flax import struct
from numpy.typing import ArrayLike

from harp_jax.tunnels.paths import Tunnels, pad_runs
from harp_jax.tunnels.segments import Halves, cut_in_two

# What one more level costs in kernel launches, counted in table cells.
_LEVEL_OVERHEAD = 1_000
_NOWHERE = 2**28


class Cut(struct.PyTreeNode):
    """Paths as two segments of the next level, whose last segment is always empty.

    An empty half has an index out of range, which a gather clips to that segment. A scatter drops
    it, as updates to one place would wait for each other.
    """

    first: jax.Array  # [paths, 1] The shape that XLA indexes with.
    second: jax.Array  # [paths, 1]
    first_hops: jax.Array  # [paths]


class Table(struct.PyTreeNode):
    """The tunnel-edge table, with the halves that tunnels share stored once."""

    hops: jax.Array  # [K, P] 0 marks an empty slot.
    cuts: tuple[Cut, ...]  # The first cuts the [K, P] tunnels; each next, the halves before it.
    base: jax.Array  # [hops, segments] The last halves' links, padded with an index out of range.
    num_links: int = struct.field(pytree_node=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.hops.shape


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


def build_table(tunnels: Tunnels) -> Table:
    """Cuts the tunnels into segments for as long as that saves work, and moves them to a device."""
    return build_tables([tunnels], Sizes.fitting([tunnels]))[0]


def build_tables(group: Sequence[Tunnels], sizes: Sizes) -> list[Table]:
    """Like `build_table` on each, but padded to one shape."""
    hops = [sizes.slots(tunnels.hops) for tunnels in group]
    level = [
        cut_in_two(t.network, t.links, sizes.slots(t.starts).ravel(), slots.ravel())
        for t, slots in zip(group, hops, strict=True)
    ]
    cuts = [[_cut(halves, hops[0].size) for halves in level]]
    while True:
        count, width = _extent(level)
        size = bucket(count + 1, bits=3)
        finer = [
            cut_in_two(t.network, t.links, halves.starts, halves.hops)
            for t, halves in zip(group, level, strict=True)
        ]
        saved = count * (width - 2) - math.prod(_extent(finer))
        if saved < max(_LEVEL_OVERHEAD, hops[0].size / 50):
            break
        cuts.append([_cut(halves, size) for halves in finer])
        level = finer
    tables = []
    for tunnels, slots, halves, *own in zip(group, hops, level, *cuts, strict=True):
        base = pad_runs(tunnels.links, halves.starts, halves.hops, bucket(width, bits=3), _NOWHERE)
        base = padded_to(base.T, size, _NOWHERE)
        tables.append(Table(jax.device_put(slots), tuple(own), jax.device_put(base), sizes.links))
    return tables


def _extent(level: Sequence[Halves]) -> tuple[int, int]:
    """The most segments of any network, and the most hops of any segment."""
    return max(len(x.hops) for x in level), max(x.hops.max(initial=1) for x in level)


def _cut(halves: Halves, size: int) -> Cut:
    ids = padded_to(np.where(halves.ids < 0, _NOWHERE, halves.ids), size, _NOWHERE)
    return Cut(*jax.device_put([*ids[:, :, None], padded_to(halves.first_hops, size)]))
