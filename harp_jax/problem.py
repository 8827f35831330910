"""What every model and solver is given."""

from typing import Self, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from harp_jax.tunnels.operators import cost, loads, peak
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.table import Table, bucket, padded_to

Tree = TypeVar("Tree")


class Problem(struct.PyTreeNode):
    """One matrix on one network. Padded links have no capacity, and padded pairs no tunnel."""

    table: Table
    capacities: jax.Array  # [E] 0 means down.
    demands: jax.Array  # [P] 0 for a pair with no live tunnel.
    live: jax.Array  # [K, P] Whether the slot holds a tunnel whose links are all up.
    past: jax.Array | None = None  # [time, P] Earlier demands, for a model that reads them.

    @classmethod
    def create(cls, table: Table, capacities: jax.Array, demands: jax.Array) -> Self:
        """Masks the tunnels that cross a link that is down, and the demand that has no other."""
        live = (table.hops > 0) & (peak(table, (capacities <= 0).astype(jnp.int32)) == 0)
        return cls(table, capacities, demands, live).with_demands(demands)

    def with_demands(self, demands: jax.Array, past: jax.Array | None = None) -> Self:
        chex.assert_shape(demands, self.table.shape[1:])
        return self.replace(demands=jnp.where(self.live.any(0), demands, 0), past=past)

    @property
    def even_shares(self) -> jax.Array:
        live = self.live.astype(self.demands.dtype)
        return ratio(live, live.sum(0, keepdims=True))

    @property
    def mean_hops(self) -> jax.Array:
        """Of the live tunnels."""
        return ratio(jnp.where(self.live, self.table.hops, 0).sum(), self.live.sum())

    @property
    def roominess(self) -> jax.Array:
        """[K, P] How little a unit of traffic fills a tunnel's links; 1 for a pair's best."""
        filling = cost(self.table, ratio(1, self.capacities))
        least = jnp.where(self.live, filling, jnp.inf).min(0, keepdims=True)
        return ratio(jnp.where(self.live, least, 0), filling)

    @property
    def roomy_shares(self) -> jax.Array:
        """[K, P] A cheap first guess, which keeps off thin links and long tunnels."""
        weights = self.roominess**3
        return ratio(weights, weights.sum(0, keepdims=True))

    def loads(self, shares: jax.Array) -> jax.Array:
        """[K, P] -> [E] The traffic on each link."""
        return loads(self.table, shares * self.demands[None])

    def utilization(self, shares: jax.Array) -> jax.Array:
        """[K, P] -> [E] Load over capacity; 0 on a link that is down."""
        return ratio(self.loads(shares), self.capacities)

    def in_units(self, capacity: jax.Array, demand: jax.Array) -> Self:
        demands, past = jax.tree.map(lambda x: ratio(x, demand), (self.demands, self.past))
        return self.replace(capacities=ratio(self.capacities, capacity), demands=demands, past=past)


def cast(tree: Tree, dtype: jax.typing.DTypeLike) -> Tree:
    """Gives every floating-point array of a pytree this type."""
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, tree
    )


def ratio(numerator: jax.typing.ArrayLike, denominator: jax.Array) -> jax.Array:
    """A quotient that is 0, with a finite gradient, where the denominator is not positive."""
    positive = denominator > 0
    return jnp.where(positive, numerator / jnp.where(positive, denominator, 1), 0)


def pair_demands(tunnels: Tunnels, matrices: np.ndarray) -> np.ndarray:
    """[..., nodes, nodes] -> [..., P] Each pair's demand, in the order of a `Table`."""
    return padded_to(tunnels.demands(matrices), bucket(tunnels.num_pairs))


def link_values(values: np.ndarray) -> np.ndarray:
    """[..., links] -> [..., E] Capacities or other values, padded as a `Table`'s links are."""
    return padded_to(values, bucket(values.shape[-1]))
