"""What makes a routing good, and what proves how good any routing can be.

Shares are [K, P], and prices are [E], per unit of traffic and never negative.
"""

import abc
import math

import jax
import jax.numpy as jnp

from harp_jax.problem import Problem, ratio
from harp_jax.tunnels.operators import cost, peak


class Objective(abc.ABC):
    """Value, loss, bound and feasible shares. Instances are static arguments under `jit`."""

    name: str
    may_drop_demand: bool
    sign: int  # 1 where a lower value is better, -1 where a higher one is.

    def __repr__(self) -> str:
        return self.name

    @abc.abstractmethod
    def value(self, problem: Problem, shares: jax.Array) -> jax.Array:
        """How good feasible shares are."""

    @abc.abstractmethod
    def bound(self, problem: Problem, prices: jax.Array) -> jax.Array:
        """A value that no shares can beat, by weak duality."""

    @abc.abstractmethod
    def feasible(self, problem: Problem, shares: jax.Array) -> jax.Array:
        """Turns any shares into ones that keep every constraint. Feasible shares stay."""

    @abc.abstractmethod
    def normalized(self, problem: Problem) -> Problem:
        """A problem with the same optimal shares, whose numbers suit float32 in any unit."""

    def loss(self, problem: Problem, shares: jax.Array) -> jax.Array:
        """The log of value over optimal, up to a constant, so training needs no optimum."""
        value = jnp.where(problem.demands.any(), self.value(problem, shares), 1)
        return self.sign * jnp.log(jnp.maximum(value, jnp.finfo(value.dtype).tiny))

    def value_of(self, loss: float) -> float:
        return math.exp(self.sign * loss)


class MaxLinkUtilization(Objective):
    """Minimise the utilization of the busiest link. Each pair's shares sum to 1."""

    name, may_drop_demand, sign = "mlu", False, 1

    def value(self, problem: Problem, shares: jax.Array) -> jax.Array:
        return problem.utilization(shares).max()

    def bound(self, problem: Problem, prices: jax.Array) -> jax.Array:
        paid = (problem.demands * cheapest(problem, prices)).sum()
        return ratio(paid, (problem.capacities * prices).sum())

    def feasible(self, problem: Problem, shares: jax.Array) -> jax.Array:
        shares = jnp.where(problem.live & (shares > 0), shares, 0)
        total = shares.sum(0, keepdims=True)
        return jnp.where(total > 0, ratio(shares, total), problem.even_shares)

    def normalized(self, problem: Problem) -> Problem:
        return problem.in_units(problem.capacities.max(), problem.demands.max())


class MaxFlow(Objective):
    """Maximise the share of routable demand that is admitted, with no link overloaded."""

    name, may_drop_demand, sign = "max_flow", True, -1

    def value(self, problem: Problem, shares: jax.Array) -> jax.Array:
        return _share_of_demand(problem, (problem.demands * shares.sum(0)).sum())

    def bound(self, problem: Problem, prices: jax.Array) -> jax.Array:
        surplus = (problem.demands * jnp.maximum(1 - cheapest(problem, prices), 0)).sum()
        return _share_of_demand(problem, (problem.capacities * prices).sum() + surplus)

    def feasible(self, problem: Problem, shares: jax.Array) -> jax.Array:
        shares = jnp.where(problem.live & (shares > 0), shares, 0)
        shares /= jnp.maximum(shares.sum(0, keepdims=True), 1)
        return shares / jnp.maximum(peak(problem.table, problem.utilization(shares)), 1)

    def normalized(self, problem: Problem) -> Problem:
        return problem.in_units(problem.capacities.max(), problem.capacities.max())


MLU, MAX_FLOW = MaxLinkUtilization(), MaxFlow()
BY_NAME: dict[str, Objective] = {objective.name: objective for objective in (MLU, MAX_FLOW)}


def cheapest(problem: Problem, prices: jax.Array) -> jax.Array:
    """[P] The price of each pair's cheapest live tunnel; 0 where it has none."""
    least = jnp.where(problem.live, cost(problem.table, prices), jnp.inf).min(0)
    return jnp.where(least < jnp.inf, least, 0)


def _share_of_demand(problem: Problem, traffic: jax.Array) -> jax.Array:
    total = problem.demands.sum()
    return jnp.where(total > 0, ratio(traffic, total), 1)
