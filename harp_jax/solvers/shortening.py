"""Programs that improve on a routing without spoiling it: less overload, or shorter paths.

PDHG meets limits on loads only in the end, so it aims a margin below them, and whatever excess is
left is removed by mixing in some of the reference. That cannot work on a link that the reference
already fills, so traffic never moves onto or off such a link: a pair's tunnels are grouped by the
full links that they cross, and each group keeps its total.
"""

import functools
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp

from harp_jax.problem import Problem, ratio
from harp_jax.solvers import pdhg
from harp_jax.solvers.programs import Task
from harp_jax.solvers.projections import descend_shares, group_sums
from harp_jax.tunnels.operators import cost


class Preference(NamedTuple):
    reference: chex.Array  # [K, P] The shares to improve on. Each pair keeps their sum.
    limit: chex.Array  # The utilization that no link may be raised above.
    margin: chex.Array  # How far below a limit to aim, as a share of it.
    lengths: chex.Array  # [E] The cost of a unit of traffic on each link.
    overload_cost: chex.Array  # The cost of a unit of traffic above a link's capacity.


class Shortening(Task):
    """Minimises length plus overload. The problem's capacities are the limits on loads."""

    reference: jax.Array  # [K, P]
    reference_loads: jax.Array  # [E]
    groups: jax.Array  # [K, P]
    totals: jax.Array  # [K, P] The sum of each slot's group.
    lengths: jax.Array  # [K, P]
    open_links: jax.Array  # [E] Whether traffic may move onto and off the link.
    any_full: jax.Array
    aim: jax.Array  # [E]
    overload_from: jax.Array  # [E]
    overload_cost: jax.Array
    typical_price: jax.Array

    @classmethod
    def create(cls, problem: Problem, details: Any = None) -> Self:
        reference, limit, margin, lengths, overload_cost = map(jnp.asarray, details)
        problem = problem.in_units(problem.demands.max(), problem.demands.max())
        limits, loads = problem.capacities * limit, problem.loads(reference)
        aim = limits * (1 - margin)
        full = loads > aim
        codes = jax.random.bits(jax.random.key(0), full.shape, jnp.uint32)
        groups = cost(problem.table, jnp.where(full, codes, 0))
        lengths = ratio(lengths, lengths.max())
        return cls(
            problem=problem.replace(capacities=limits),
            reference=reference,
            reference_loads=loads,
            groups=groups,
            totals=group_sums(reference, groups),
            lengths=cost(problem.table, lengths),
            open_links=~full & (limits > 0),
            any_full=full.any(),
            aim=aim,
            # Four margins leave these links open when their paths are shortened next.
            overload_from=jnp.minimum(problem.capacities * (1 - 4 * margin), aim),
            overload_cost=overload_cost,
            typical_price=lengths.mean() + overload_cost,
        )

    def start(self, shares: jax.Array, prices: jax.Array) -> tuple[jax.Array, jax.Array]:
        # The links that set the MLU will need prices worth a detour, which is about a path long.
        live = self.problem.live
        detour = ratio(jnp.where(live, self.lengths, 0).sum(), live.sum().astype(prices.dtype))
        return self.reference, jnp.where(self.open_links, 1.5 * detour * prices, 0)

    def move_shares(self, shares: jax.Array, paid: jax.Array, steps: jax.Array) -> jax.Array:
        descend = functools.partial(descend_shares, shares, paid + self.lengths, steps)
        return jax.lax.cond(
            self.any_full,
            lambda: descend(total=self.totals, groups=self.groups),
            lambda: descend(total=self.totals[:1]),  # The same step, at half the cost.
        )

    def move_prices(self, prices: jax.Array, steps: jax.Array) -> jax.Array:
        overloaded = jnp.clip(prices - steps * self.overload_from, 0, self.overload_cost)
        return jnp.where(self.open_links, jnp.maximum(overloaded, prices - steps * self.aim), 0)

    def score(self, shares: jax.Array, prices: jax.Array, loads: jax.Array) -> pdhg.Answer:
        problem = self.problem
        excess = jnp.where(self.open_links, jnp.maximum(loads - problem.capacities, 0), 0)
        back = ratio(excess, loads - self.reference_loads).max()
        shares += back * (self.reference - shares)
        loads += back * (self.reference_loads - loads)
        overload = jnp.where(self.open_links, jnp.maximum(loads - self.overload_from, 0), 0).sum()
        value = self._cost(shares) + self.overload_cost * overload
        return pdhg.Answer(shares, prices, value, jnp.maximum(self._bound(prices), 0))

    def price_scale(self, prices: jax.Array) -> jax.Array:
        loaded = self.open_links & (self.reference_loads > 0.5 * self.overload_from)
        return jnp.where(loaded, self.typical_price, 0)

    def report(self, problem: Problem, shares: jax.Array, prices: jax.Array) -> pdhg.Answer:
        shares = self._with_totals(shares)
        return self.score(shares, prices, self.problem.loads(shares))

    def _with_totals(self, shares: jax.Array) -> jax.Array:
        sums = group_sums(shares, self.groups)
        return jnp.where(sums > 0, shares * ratio(self.totals, sums), self.reference)

    def _cost(self, shares: jax.Array) -> jax.Array:
        return (self.problem.demands * (shares * self.lengths).sum(0)).sum()

    def _least_cost(self, paid: jax.Array) -> jax.Array:
        """Of any shares, if they must also pay these [K, P] prices."""
        cheapest = self._cheapest_peer(paid + self.lengths)
        return (self.problem.demands * (self.reference * cheapest).sum(0)).sum()

    def _cheapest_peer(self, paid: jax.Array) -> jax.Array:
        peers = (self.groups[:, None] == self.groups[None]) & self.problem.live[:, None]
        return jnp.where(peers, paid[:, None], paid[None]).min(0)

    def _bound(self, prices: jax.Array) -> jax.Array:
        problem, for_overload = self.problem, jnp.minimum(prices, self.overload_cost)
        refund = self.overload_from * for_overload + problem.capacities * (prices - for_overload)
        return self._least_cost(cost(problem.table, prices)) - refund.sum()
