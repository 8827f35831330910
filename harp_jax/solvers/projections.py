"""Projections onto simplices, in the norms that per-coordinate steps define. None needs a sort."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from harp_jax.backends import on_cpu, unfused
from harp_jax.problem import ratio

# Up to here, an accelerator compares every two links sooner than it gets through a short loop.
_MOST_COMPARED_LINKS = 10_000
# Likewise for the tunnels of a pair, on any device.
_MOST_COMPARED_TUNNELS = 8


def descend_shares(
    shares: jax.Array,
    gradient: jax.Array,
    steps: jax.Array,
    *,
    total: jax.typing.ArrayLike = 1.0,
    at_most: bool = False,
    groups: jax.Array | None = None,
) -> jax.Array:
    """Returns `max(shares - steps (gradient + level), 0)`, at the level where they sum to `total`.

    Args:
        shares: [K, P]
        gradient: [K, P]
        steps: [K, P] 0 for a slot that must stay empty.
        total: What a pair's shares sum to; with `groups`, [K, P], what the slot's group does.
        at_most: Whether the shares may sum to less.
        groups: [K, P] Labels that split a pair's tunnels into groups with a total each.
    """
    if not at_most:
        # Only differences count, and a large common part would cost digits.
        least = jnp.where(steps > 0, gradient, jnp.finfo(steps.dtype).max).min(0, keepdims=True)
        gradient = jnp.maximum(gradient - least, 0)
    empties_at = unfused(ratio(shares, steps) - gradient)

    def level_for(kept: jax.Array) -> jax.Array:
        return ratio(group_sums(kept * empties_at, groups) - total, group_sums(kept, groups))

    if len(shares) <= _MOST_COMPARED_TUNNELS:
        # A slot keeps a share if, at the level that empties it, the others do not fill the total.
        others = steps[:, None] * jnp.maximum(empties_at[:, None] - empties_at[None], 0)
        level = level_for(unfused(jnp.where(_sum_peers(others, groups) <= total, steps, 0)))
    else:
        # The slots that have a share now are a good guess, if there are any.
        held = jnp.where(shares > 0, steps, 0)
        first = level_for(jnp.where(group_sums(held, groups) > 0, held, steps))
        level = _risen(lambda level: level_for(jnp.where(empties_at >= level, steps, 0)), first)
    level = unfused(jnp.maximum(level, 0) if at_most else level)
    return steps * jnp.maximum(empties_at - level, 0)


def descend_shares_near(
    shares: jax.Array,
    gradient: jax.Array,
    steps: jax.Array,
    previous: jax.Array,
    total: jax.Array,
    groups: jax.Array | None,
) -> jax.Array:
    """Like `descend_shares`, where a share costs 1 more for each unit above its previous size.

    Each share is then piecewise linear in the level. The level lies between two of the corners.
    """
    empties_at = unfused(ratio(shares, steps) - gradient)
    reaches_at = unfused(empties_at - ratio(previous, steps))

    def at(level: jax.Array, *own: jax.Array) -> jax.Array:
        steps, empties_at, reaches_at = own
        below = jnp.maximum(empties_at - jnp.maximum(level, reaches_at), 0)
        return steps * (below + jnp.maximum(reaches_at - 1 - level, 0))

    def among_peers(values: jax.Array) -> jax.Array:
        if groups is None:
            return values.max(0, keepdims=True)
        return jnp.where(groups[:, None] == groups[None], values[:, None], -jnp.inf).max(0)

    own = steps, empties_at, reaches_at
    low = high = jnp.full_like(steps, -jnp.inf)
    for corner in (empties_at, reaches_at, reaches_at - 1, reaches_at - 2 - ratio(total, steps)):
        sums = unfused(_sum_peers(at(corner[None], *(x[:, None] for x in own)), groups))
        low = jnp.maximum(low, jnp.where(sums >= total, corner, -jnp.inf))
        high = jnp.maximum(high, jnp.where(sums <= total, -corner, -jnp.inf))
    levels = (
        unfused(jnp.nan_to_num(x, neginf=0, posinf=0))
        for x in (among_peers(low), -among_peers(high))
    )
    more, less = (unfused(at(level, *own)) for level in levels)
    missing = total - group_sums(less, groups)
    return less + (more - less) * jnp.clip(ratio(missing, group_sums(more - less, groups)), 0, 1)


def group_sums(values: jax.Array, groups: jax.Array | None) -> jax.Array:
    """[K, P] -> The sum over each slot's group, or as [1, P] over its pair."""
    return _sum_peers(values[:, None], groups)


def _sum_peers(values: jax.Array, groups: jax.Array | None) -> jax.Array:
    if groups is not None:
        values = jnp.where(groups[:, None] == groups[None], values, 0)
    return values.sum(0)


def unit_prices(prices: jax.Array, steps: jax.Array, capacities: jax.Array) -> jax.Array:
    """Returns `max(prices - steps capacities level, 0)`, at the level where capacity costs 1."""
    slope = steps * capacities

    def level_for(priced: jax.Array) -> jax.Array:
        worth, rate = (jnp.where(priced, capacities * x, 0).sum() for x in (prices, slope))
        return ratio(worth - 1, rate)

    if not on_cpu() and len(prices) <= _MOST_COMPARED_LINKS:
        # No set of links gives a level above the right one, and that set is among these.
        level = jax.vmap(lambda at: level_for(prices >= slope * at))(ratio(prices, slope))
        return jnp.maximum(prices - slope * level.max(), 0)

    level = _risen(lambda level: level_for(prices > slope * level), level_for(capacities > 0))
    return jnp.maximum(prices - slope * level, 0)


def _risen(level_above: Callable[[jax.Array], jax.Array], first: jax.Array) -> jax.Array:
    """Michelot's method: dropping what would be negative at one level can only raise the level."""

    def rise(levels: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        level, _ = levels
        return jnp.maximum(level_above(level), level), level

    return jax.lax.while_loop(lambda x: (x[0] > x[1]).any(), rise, rise((first, first)))[1]
