"""Moves values between links and tunnels. Exact, differentiable, and written for one problem."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from harp_jax.backends import on_cpu, unfused, unfused_gradient
from harp_jax.network import MAX_NODES
from harp_jax.tunnels.table import PAIRS, Cut, Table

_POSITION_BITS = MAX_NODES.bit_length()
# Links in a chain can have equal loads that rounding makes unequal, by the order of summation.
_TIE = 1e-5
_BY_PAIR, _WHOLE = jax.P(None, PAIRS), jax.P()
_GATHER = jax.lax.GatherDimensionNumbers((), (0,), (0,))
_SCATTER = jax.lax.ScatterDimensionNumbers((), (0,), (0,))


class Bottleneck(NamedTuple):
    value: jax.Array  # [K, P] The largest value on the tunnel; 0 for an empty slot.
    link: jax.Array  # [K, P] Which link has it.
    position: jax.Array  # [K, P] Which hop that is, from 0.


def cost(table: Table, link_values: jax.Array) -> jax.Array:
    """[E] -> [K, P] Adds link values along each tunnel."""
    return _fold(table, link_values, lambda rows: rows.sum(0), lambda a, b, _: a + b)


def peak(table: Table, link_values: jax.Array) -> jax.Array:
    """[E] -> [K, P] The largest of the non-negative link values on each tunnel."""
    return _fold(table, link_values, lambda rows: rows.max(0), lambda a, b, _: jnp.maximum(a, b))


def loads(table: Table, flows: jax.Array) -> jax.Array:
    """[K, P] -> [E] Adds tunnel flows onto links: the transpose of `cost`."""
    chex.assert_shape(flows, table.shape)
    if table.mesh is not None:
        return _on_shards(
            lambda *own: jax.lax.psum(loads(*own), PAIRS), table, flows, _BY_PAIR, _WHOLE
        )
    flows = unfused_gradient(flows.ravel())
    sizes = [len(cut.first_hops) for cut in table.cuts[1:]] + [table.base.shape[1]]
    if table.users:
        for users, size in zip(table.users, [*sizes, table.num_links], strict=True):
            rows = unfused(take(unfused(flows), users.paths).sum(1))
            flows = jnp.zeros(size, flows.dtype).at[users.used].add(rows, mode="drop")
        return flows
    for cut, size in zip(table.cuts, sizes, strict=True):
        # Neighbours often share a half. Taking turns over several sums, they need not wait.
        sums = 4 if len(flows) > 10 * size else 1
        halves, turn = jnp.zeros(size * sums, flows.dtype), jnp.arange(len(flows), dtype=jnp.int32)
        for half in (cut.first, cut.second):
            places = half * sums + (turn & (sums - 1))[:, None]
            halves = jax.lax.scatter_add(halves, places, flows, _SCATTER, mode="drop")
        flows = unfused_gradient(halves.reshape(size, sums).sum(1))
    on_links = jnp.zeros(table.num_links, flows.dtype)
    flows = jnp.broadcast_to(flows, table.base.shape)
    return unfused_gradient(on_links.at[table.base].add(flows, mode="drop"))


def bottleneck(
    table: Table, link_values: jax.Array, priority: jax.Array | None = None
) -> Bottleneck:
    """Finds the link of largest value on each tunnel.

    Args:
        table: The tunnels.
        link_values: [E] Not negative.
        priority: [E] Decides between links whose values agree to five digits, so that the order of
            links need not. Without it, only the largest value is defined, not its position.
    """
    chex.assert_shape(link_values, (table.num_links,))
    links = jnp.arange(table.num_links, dtype=jnp.uint32)
    ordered, order = jax.lax.sort_key_val(jax.lax.stop_gradient(link_values), links)
    if priority is not None:
        rises = jnp.diff(ordered, prepend=ordered[:1]) > _TIE * ordered
        ties = jnp.cumsum(rises, dtype=jnp.int32)
        *_, order = jax.lax.sort((ties, jax.lax.stop_gradient(priority)[order], order), num_keys=2)
    # One integer holds a link's rank above its position, so a plain maximum finds both.
    ranks = jnp.zeros_like(links).at[order].set(links + 1, unique_indices=True)
    positions = jnp.arange(len(table.base), dtype=jnp.uint32)[:, None]
    keys = _fold(
        table,
        ranks << _POSITION_BITS,
        lambda rows: jnp.where(rows > 0, rows + positions, 0).max(0),
        lambda first, second, cut: jnp.maximum(first, second + cut.first_hops.astype(jnp.uint32)),
    )
    rank, position = (keys >> _POSITION_BITS) - 1, keys & ((1 << _POSITION_BITS) - 1)
    return Bottleneck(take(link_values[order], rank), take(order, rank), position)


def take(values: jax.Array, indices: jax.Array) -> jax.Array:
    """Indexes the first axis, and gives 0 for an index that is out of range."""
    return jnp.asarray(values).at[indices].get(mode="fill", fill_value=0)


def _fold(
    table: Table,
    link_values: jax.Array,
    reduce: Callable[[jax.Array], jax.Array],
    join: Callable[[jax.Array, jax.Array, Cut], jax.Array],
) -> jax.Array:
    chex.assert_shape(link_values, (table.num_links,))
    if table.mesh is not None:
        return _on_shards(
            lambda own, x: _fold(own, x, reduce, join), table, link_values, _WHOLE, _BY_PAIR
        )
    values = unfused(reduce(take(unfused(link_values), table.base)))
    for cut in reversed(table.cuts):
        first, second = (
            jax.lax.gather(values, half, _GATHER, (1,), mode="clip")
            for half in (cut.first, cut.second)
        )
        values = join(first, second, cut)
        # An accelerator is quicker to repeat the last two look-ups than to store their result.
        values = unfused(values) if on_cpu() or cut is not table.cuts[0] else values
    return values.reshape(table.shape)


def _on_shards(
    function: Callable[[Table, jax.Array], jax.Array],
    table: Table,
    values: jax.Array,
    given: jax.P,
    returned: jax.P,
) -> jax.Array:
    """Runs an operator on each device's own table."""
    return jax.shard_map(
        lambda own, values: function(own.replace(mesh=None), values),
        mesh=table.mesh,
        in_specs=(table.partition, given),
        out_specs=returned,
        check_vma=False,
    )(table, values)
