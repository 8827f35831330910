"""Every place where a tunnel crosses a link, for work that does not factor through segments.

Tunnels are dealt out into chunks that fit a cache. Within a chunk, crossings lie in runs of one
link each, so a sum over a link's tunnels is a sum along the vector lanes.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from harp_jax.backends import map_batch, on_cpu
from harp_jax.tunnels.operators import take
from harp_jax.tunnels.paths import Tunnels, run_starts
from harp_jax.tunnels.table import Sizes, padded_to


class Crossings(struct.PyTreeNode):
    """Each chunk ends in a place that holds no tunnel, and padded lanes point there."""

    slots: jax.Array  # [chunks, places] The tunnel in each place, as an index into [K * P].
    places: jax.Array  # [K, P] The reverse: an index into [chunks * places].
    links: jax.Array  # [chunks, runs]
    tunnels: jax.Array  # [chunks, runs, lanes] A place in the same chunk.

    def dealt(self, values: jax.Array) -> jax.Array:
        """[..., K, P] -> [..., chunks, places], with 0 where there is no tunnel."""
        return _taken(values, self.slots)

    def collected(self, values: jax.Array) -> jax.Array:
        """[..., chunks, places] -> [..., K, P], with 0 in empty slots."""
        return _taken(values, self.places)

    def from_tunnels(self, values: jax.Array) -> jax.Array:
        """[K, P] -> [chunks, runs, lanes] Copies each tunnel's value to its crossings."""
        return jax.vmap(spread)(self.dealt(values), self.tunnels)

    def onto_tunnels(self, values: jax.Array) -> jax.Array:
        """[chunks, runs, lanes] -> [K, P] Adds up each tunnel's crossings."""
        add = functools.partial(added, size=self.slots.shape[1])
        return self.collected(jax.vmap(add)(values, self.tunnels))


def _taken(values: jax.Array, indices: jax.Array) -> jax.Array:
    flat = values.reshape(-1, values.shape[-2] * values.shape[-1])
    return map_batch(lambda x: take(x, indices), flat).reshape(*values.shape[:-2], *indices.shape)


def spread(values: jax.Array, places: jax.Array) -> jax.Array:
    """[places, ...] -> [runs, lanes, ...] For one chunk."""
    return values.at[places].get(mode="promise_in_bounds")


def added(values: jax.Array, places: jax.Array, size: int) -> jax.Array:
    """[runs, lanes, ...] -> [places, ...] The transpose of `spread`."""
    zeros = jnp.zeros((size, *values.shape[2:]), values.dtype)
    return zeros.at[places].add(values, mode="promise_in_bounds")


def build_crossings(tunnels: Tunnels, sizes: Sizes) -> Crossings:
    """The shapes depend on `sizes` alone."""
    starts, hops = sizes.slots(tunnels.starts).ravel(), sizes.slots(tunnels.hops).ravel()
    chunks, places, runs, lanes = _shape(sizes)
    # Dealt out longest first, no chunk gets more crossings than its share and one tunnel.
    order = np.argsort(-hops.astype(np.int16), kind="stable")[: np.count_nonzero(hops)]
    slots = np.full((chunks, places), hops.size, np.uint32)
    reverse = np.full(hops.size, slots.size, np.uint32)
    links = np.zeros((chunks, runs), np.uint32)
    crossing = np.full((chunks, runs * lanes), places - 1, np.uint32)
    for chunk in range(chunks):
        own = np.sort(order[chunk::chunks])
        slots[chunk, : len(own)], reverse[own] = own, chunk * places + np.arange(len(own))
        place = np.repeat(np.arange(len(own)), hops[own])
        link = tunnels.links[(starts[own] - run_starts(hops[own]))[place] + np.arange(len(place))]
        counts = np.bincount(link, minlength=sizes.links)
        lengths = -(-counts // lanes)
        links[chunk] = padded_to(np.repeat(np.arange(sizes.links), lengths), runs)
        shift = np.repeat(lanes * run_starts(lengths) - run_starts(counts), counts)
        by_link = np.argsort(link.astype(np.min_scalar_type(sizes.links)), kind="stable")
        crossing[chunk, shift + np.arange(len(link))] = place[by_link]
    arrays = slots, reverse.reshape(sizes.k, -1), links, crossing.reshape(chunks, runs, lanes)
    return Crossings(*jax.device_put(arrays))


def _shape(sizes: Sizes) -> tuple[int, int, int, int]:
    """Chunks, places, runs and lanes that any tunnels of these sizes fit."""
    total = sum(hops * count for hops, count in enumerate(sizes.by_hops, start=1))
    chunks = -(-total // _chunk_crossings(sizes.links)) or 1
    crossings = total // chunks + len(sizes.by_hops)
    lanes = 32 if crossings >= 128 * sizes.links else 8
    runs = (crossings + (lanes - 1) * sizes.links) // lanes + 1
    return chunks, -(-sum(sizes.by_hops) // chunks) + 1, runs, lanes


def _chunk_crossings(links: int) -> int:
    """Each link may waste a run in each chunk, so a network of many links needs large chunks."""
    return max(2**17 if on_cpu() else 2**25, 256 * links)
