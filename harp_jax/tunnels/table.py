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
from harp_jax.tunnels.segments import cut_in_two

# What one more level costs in kernel launches, counted in table cells.
_LEVEL_OVERHEAD = 1_000


class Cut(struct.PyTreeNode):
    """Paths as two entries of the next level. An index out of range stands for an empty half."""

    first: jax.Array  # [paths]
    second: jax.Array  # [paths]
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
    cuts = [Cut(*(_unsigned(x).reshape(hops.shape) for x in (*halves.ids, halves.first_hops)))]
    while True:
        count = len(halves.hops)
        size, width = bucket(count, bits=3), halves.hops.max(initial=1)
        finer = cut_in_two(network, links, halves.starts, halves.hops)
        saved = count * (width - 2) - len(finer.hops) * finer.hops.max(initial=1)
        if saved < max(_LEVEL_OVERHEAD, hops.size / 50):
            break
        ids, first_hops = padded_to(finer.ids, size, -1), padded_to(finer.first_hops, size)
        cuts.append(Cut(*map(_unsigned, (*ids, first_hops))))
        halves = finer
    base = pad_runs(links, halves.starts, halves.hops, bucket(width, bits=3), -1)
    base = _unsigned(padded_to(base.T, size, -1))
    return jax.device_put(Table(hops, tuple(cuts), base, bucket(network.num_links)))


def _unsigned(indices: np.ndarray) -> jax.Array:
    """Turns -1 into an index that is out of range, instead of one that counts from the end."""
    return jax.device_put(indices.astype(np.uint32))
