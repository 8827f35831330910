"""Pads the tunnels of many networks to a few shapes, so that each shape compiles once."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np

from harp_jax.backends import free_device_bytes
from harp_jax.network import Network
from harp_jax.tunnels.building import build_sharded_table, build_tables
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.table import Sizes, Table, padded_to

_MOST_PADDING = 3
# Below this many slots, padding costs next to nothing.
_SMALL = 1_000
_BYTES_PER_SLOT = 200  # On a device, at the peak of the default method.


@dataclasses.dataclass(frozen=True, eq=False)
class Packed:
    """Tunnels with their table, which other networks' may match in shape."""

    tunnels: Tunnels
    sizes: Sizes
    table: Table

    @property
    def network(self) -> Network:
        return self.tunnels.network

    @functools.cached_property
    def places(self) -> jax.Array:
        """[P] `Tunnels.places` on a device, padded with an index out of range."""
        places = padded_to(self.tunnels.places, self.sizes.pairs, self.network.num_nodes**2)
        return jax.device_put(places.astype(np.int32))

    def demands(self, matrices: np.ndarray) -> np.ndarray:
        """[..., nodes, nodes] -> [..., P]"""
        return padded_to(self.tunnels.demands(matrices), self.sizes.pairs)

    def links(self, values: np.ndarray) -> np.ndarray:
        """[..., links] -> [..., E]"""
        return padded_to(values, self.sizes.links)


def pack(all_tunnels: Sequence[Tunnels]) -> list[Packed]:
    """Gives networks of similar size one shape. A `Router` takes the results as its tunnels."""
    groups: list[list[Tunnels]] = []
    for tunnels in sorted(dict.fromkeys(all_tunnels), key=lambda tunnels: tunnels.hops.size):
        for group in groups:
            k = max(member.k for member in (*group, tunnels))
            pairs = max(member.num_pairs for member in (*group, tunnels))
            if k * pairs <= _MOST_PADDING * max(group[0].hops.size, _SMALL):
                group.append(tunnels)
                break
        else:
            groups.append([tunnels])
    packed = {each.tunnels: each for group in groups for each in pack_alike(group)}
    return [packed[tunnels] for tunnels in all_tunnels]


def pack_alike(group: Sequence[Tunnels]) -> list[Packed]:
    """Gives all of them one shape, however much padding that takes."""
    sizes = Sizes.fitting(group)
    tables = build_tables(group, sizes)
    return [Packed(tunnels, sizes, table) for tunnels, table in zip(group, tables, strict=True)]


def on_devices(given: Tunnels | Packed, shard: bool | None = None) -> Packed:
    """With `shard`, each device holds only its own pairs. By default, if one is too small."""
    tunnels, devices = given.tunnels if isinstance(given, Packed) else given, jax.local_devices()
    if shard is None:
        shard = tunnels.hops.size * _BYTES_PER_SLOT > (free_device_bytes() or np.inf)
    shard = shard and len(devices) > 1
    if isinstance(given, Packed) and (not shard or given.table.mesh is not None):
        return given
    if not shard:
        return pack_alike([tunnels])[0]
    sizes = given.sizes if isinstance(given, Packed) else Sizes.fitting([tunnels])
    sizes = sizes._replace(pairs=-(-sizes.pairs // len(devices)) * len(devices))
    return Packed(tunnels, sizes, build_sharded_table(tunnels, sizes, devices))
