"""The program that moves the least traffic off an earlier routing, within limits on loads."""

from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp

from harp_jax.problem import Problem, ratio
from harp_jax.solvers.projections import descend_shares_near, group_sums
from harp_jax.solvers.shortening import Preference, Shortening


class Previous(NamedTuple):
    limits: Preference  # Its lengths and overload cost are 0.
    shares: chex.Array  # [K, P] Each unit of share above these costs 1.
    totals: chex.Array  # [P] What all earlier shares summed to. Traffic beyond that is new.


class Staying(Shortening):
    previous: jax.Array  # [K, P]
    new_traffic: jax.Array

    @classmethod
    def create(cls, problem: Problem, details: Any = None) -> Self:
        limits, shares, totals = details
        base = Shortening.create(problem, limits)
        new = base.problem.demands * jnp.maximum(base.reference.sum(0) - totals, 0)
        per_hop = ratio(1, problem.mean_hops.astype(new.dtype))
        fields: dict[str, Any] = vars(base) | {"typical_price": per_hop}
        return cls(**fields, previous=jnp.where(problem.live, shares, 0), new_traffic=new.sum())

    def start(self, shares: jax.Array, prices: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self._with_totals(shares), jnp.where(self.open_links, prices, 0)

    def move_shares(self, shares: jax.Array, paid: jax.Array, steps: jax.Array) -> jax.Array:
        point = shares, paid, steps, self.previous
        return jax.lax.cond(
            self.any_full,
            lambda: descend_shares_near(*point, self.totals, self.groups),
            lambda: descend_shares_near(*point, self.totals[:1], None),
        )

    def _cost(self, shares: jax.Array) -> jax.Array:
        added = jnp.maximum(shares - self.previous, 0).sum(0)
        return (self.problem.demands * added).sum() - self.new_traffic

    def _least_cost(self, paid: jax.Array) -> jax.Array:
        """A group fills its cheapest earlier shares, up to some level of price."""
        peers = self.groups[:, None] == self.groups[None]
        ceiling = 1 + self._cheapest_peer(paid)

        def cost_at(level: jax.Array) -> jax.Array:
            saved = self.previous[:, None] * jnp.maximum(level[None] - paid[:, None], 0)
            return level * self.totals - jnp.where(peers, saved, 0).sum(0)

        each = jnp.maximum(cost_at(jnp.minimum(paid, ceiling)), cost_at(ceiling))
        least = jnp.where(peers & self.problem.live[:, None], each[:, None], 0).max(0)
        once = ratio(self.reference, group_sums(self.reference, self.groups))
        return (self.problem.demands * (once * least).sum(0)).sum() - self.new_traffic
