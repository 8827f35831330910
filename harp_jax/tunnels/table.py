"""The tunnels as device arrays: each is two segments, and so is each segment, down to a table.

Axis letters, here and wherever arrays are on a device: E links, P pairs, K tunnels of a pair.
Pairs come last so that vector lanes are full. E and P are padded up to `bucket` sizes, so that
similar networks share compiled code.
"""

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


def build_table(tunnels: Tunnels) -> Table:
    """Cuts the tunnels into segments for as long as that saves work, and moves them to a device."""
    network, links = tunnels.network, tunnels.links
    num_pairs = bucket(tunnels.num_pairs)
    starts, hops = (padded_to(x.T, num_pairs) for x in (tunnels.starts, tunnels.hops))
    halves = cut_in_two(network, links, starts.ravel(), hops.ravel())
    cuts = [_cut(halves, hops.size)]
    while True:
        count = len(halves.hops)
        size, width = bucket(count + 1, bits=3), halves.hops.max(initial=1)
        finer = cut_in_two(network, links, halves.starts, halves.hops)
        saved = count * (width - 2) - len(finer.hops) * finer.hops.max(initial=1)
        if saved < max(_LEVEL_OVERHEAD, hops.size / 50):
            break
        cuts.append(_cut(finer, size))
        halves = finer
    base = pad_runs(links, halves.starts, halves.hops, bucket(width, bits=3), -1)
    base = padded_to(base.T, size, -1)
    base = np.where(base < 0, _NOWHERE, base)
    return Table(jax.device_put(hops), tuple(cuts), jax.device_put(base), bucket(network.num_links))


def _cut(halves: Halves, size: int) -> Cut:
    ids = padded_to(np.where(halves.ids < 0, _NOWHERE, halves.ids), size, _NOWHERE)
    return Cut(*jax.device_put([*ids[:, :, None], padded_to(halves.first_hops, size)]))
