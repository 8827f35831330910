"""Cuts tunnels into a `Table`, and puts it on one device or several."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from scipy import sparse

from harp_jax.backends import on_cpu
from harp_jax.progress import stage
from harp_jax.tunnels.paths import Tunnels, pad_runs, run_starts
from harp_jax.tunnels.segments import Halves, cut_in_two
from harp_jax.tunnels.table import PAIRS, Cut, Sizes, Table, Users, bucket, padded_to

# What one more level costs in kernel launches, counted in table cells.
_LEVEL_OVERHEAD, _ACCELERATOR_LEVEL_OVERHEAD = 1_000, 4_000_000
_NOWHERE = 2**28


def build_table(tunnels: Tunnels) -> Table:
    """Cuts the tunnels into segments for as long as that saves work, and moves them to a device."""
    return build_tables([tunnels], Sizes.fitting([tunnels]))[0]


def build_tables(group: Sequence[Tunnels], sizes: Sizes) -> list[Table]:
    """Like `build_table` on each, but padded to one shape."""
    return jax.device_put(_host_tables(group, sizes))


def build_sharded_table(tunnels: Tunnels, sizes: Sizes, devices: Sequence[Any]) -> Table:
    """Gives each device an equal run of the padded pairs, whose number it must divide."""
    each = sizes.pairs // len(devices)
    parts = [tunnels.of_rows(slice(first, first + each)) for first in range(0, sizes.pairs, each)]
    tables = _host_tables(parts, sizes._replace(pairs=each))
    mesh = jax.sharding.Mesh(np.array(devices), (PAIRS,))

    def joined(spec: jax.P, *arrays: np.ndarray) -> jax.Array:
        return jax.device_put(np.concatenate(arrays, len(spec) - 1), jax.NamedSharding(mesh, spec))

    return jax.tree.map(joined, tables[0].partition, *tables).replace(mesh=mesh)


@stage("Finding tunnels")
def _host_tables(group: Sequence[Tunnels], sizes: Sizes) -> list[Table]:
    overhead = _LEVEL_OVERHEAD if on_cpu() else _ACCELERATOR_LEVEL_OVERHEAD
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
        if saved < max(overhead, hops[0].size / 50):
            break
        cuts.append([_cut(halves, size) for halves in finer])
        level = finer
    tables = []
    for tunnels, slots, halves, *own in zip(group, hops, level, *cuts, strict=True):
        base = pad_runs(tunnels.links, halves.starts, halves.hops, bucket(width, bits=3), _NOWHERE)
        fields: Any = slots, tuple(own), padded_to(base.T, size, _NOWHERE), sizes.links
        tables.append(Table(*fields))
    return tables if on_cpu() else _with_users(tables)


def _with_users(tables: Sequence[Table]) -> list[Table]:
    def uses(table: Table) -> list[np.ndarray]:
        halves = [np.stack([cut.first[:, 0], cut.second[:, 0]]) for cut in table.cuts]
        return [*halves, np.asarray(table.base)]

    levels = [_users(level) for level in zip(*map(uses, tables), strict=True)]
    return [x.replace(users=tuple(own)) for x, *own in zip(tables, *levels, strict=True)]


def _users(group: Sequence[np.ndarray]) -> list[Users]:
    """Inverts each [places, paths] array of what the paths use, and pads the results alike."""
    inverses = []
    for uses in group:
        real = uses != _NOWHERE
        shape = uses[real].max(initial=0) + 1, uses.shape[1]
        inverses.append(sparse.csr_array((real[real], (uses[real], real.nonzero()[1])), shape))
    typical = max(inverse.nnz // inverse.shape[0] for inverse in inverses)
    width = min(max(bucket(typical // 4, bits=1), 4), 32)
    rows = [-(-np.diff(inverse.indptr) // width) for inverse in inverses]
    height, results = bucket(max(own.sum() for own in rows), bits=3), []
    for inverse, own in zip(inverses, rows, strict=True):
        shift = np.repeat(run_starts(own) * width - inverse.indptr[:-1], np.diff(inverse.indptr))
        paths = np.full(height * width, _NOWHERE, np.int32)
        paths[shift + np.arange(inverse.nnz)] = inverse.indices
        used = padded_to(np.repeat(np.arange(len(own), dtype=np.int32), own), height, _NOWHERE)
        arrays: Any = paths.reshape(height, width), used
        results.append(Users(*arrays))
    return results


def _extent(level: Sequence[Halves]) -> tuple[int, int]:
    """The most segments of any network, and the most hops of any segment."""
    return max(len(x.hops) for x in level), max(x.hops.max(initial=1) for x in level)


def _cut(halves: Halves, size: int) -> Cut:
    ids = padded_to(np.where(halves.ids < 0, _NOWHERE, halves.ids), size, _NOWHERE)
    arrays: Any = *ids[:, :, None], padded_to(halves.first_hops, size)
    return Cut(*arrays)
