"""The two objectives as programs for PDHG."""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp

from harp_jax.objectives import MAX_FLOW, MLU, Objective, cheapest
from harp_jax.problem import Problem, ratio
from harp_jax.solution import assess_one
from harp_jax.solvers import pdhg
from harp_jax.solvers.projections import descend_shares, unit_prices
from harp_jax.tunnels.operators import bottleneck, peak


class Task(pdhg.Program):
    """A program that stands for a problem in the user's units."""

    @classmethod
    @abc.abstractmethod
    def create(cls, problem: Problem, details: Any = None) -> Self:
        """Scales the problem, so that float32 can solve it whatever its units."""

    @abc.abstractmethod
    def report(self, problem: Problem, shares: jax.Array, prices: jax.Array) -> pdhg.Answer:
        """Turns shares and prices of the program into an exact answer to the user's problem."""

    def guess(
        self, problem: Problem, shares: jax.Array, prices: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Turns shares and prices of the user's problem into the program's."""
        return shares, ratio(prices, prices.max())


class LeastMlu(Task):
    unit: jax.Array  # The user's MLU at which the program's is 1.

    @classmethod
    def create(cls, problem: Problem, details: None = None) -> Self:
        return cls(MLU.normalized(problem), ratio(problem.demands.max(), problem.capacities.max()))

    def start(self, shares: jax.Array, prices: jax.Array) -> tuple[jax.Array, jax.Array]:
        problem, capacities = self.problem, self.problem.capacities
        guessed = (problem.live & (shares > 0)).any(0, keepdims=True)
        shares = MLU.feasible(problem, jnp.where(guessed, shares, problem.roomy_shares))
        utilization, up = problem.utilization(shares), (capacities > 0).astype(shares.dtype)
        busiest = unit_prices(4 * ratio(utilization, utilization.max()), up, up)
        worth = (capacities * prices).sum()
        return shares, jnp.where(worth > 0, ratio(prices * up, worth), ratio(busiest, capacities))

    def move_shares(self, shares: jax.Array, paid: jax.Array, steps: jax.Array) -> jax.Array:
        return descend_shares(shares, paid, steps)

    def move_prices(self, prices: jax.Array, steps: jax.Array) -> jax.Array:
        return unit_prices(prices, steps, self.problem.capacities)

    def score(self, shares: jax.Array, prices: jax.Array, loads: jax.Array) -> pdhg.Answer:
        value, bound = ratio(loads, self.problem.capacities).max(), MLU.bound(self.problem, prices)
        return pdhg.Answer(shares, prices, self.unit * value, self.unit * bound)

    def price_scale(self, prices: jax.Array) -> jax.Array:
        return prices

    def report(self, problem: Problem, shares: jax.Array, prices: jax.Array) -> pdhg.Answer:
        prices = ratio(prices, (problem.capacities * prices).sum())
        return _exact(MLU, problem, shares, prices)


class MostFlow(Task):
    """Values and bounds are negated, as PDHG minimises.

    A demand beyond what its tunnels could carry alone is cut to that, which changes no optimal
    flow. Otherwise a huge demand would need its shares and prices to many more digits.
    """

    @classmethod
    def create(cls, problem: Problem, details: None = None) -> Self:
        widths = ratio(1, peak(problem.table, ratio(1, problem.capacities)))
        demands = jnp.minimum(problem.demands, jnp.where(problem.live, widths, 0).sum(0))
        return cls(MAX_FLOW.normalized(problem.replace(demands=demands)))

    def guess(
        self, problem: Problem, shares: jax.Array, prices: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return jnp.minimum(ratio(shares, self._kept(problem)[None]), 1), prices

    def start(self, shares: jax.Array, prices: jax.Array) -> tuple[jax.Array, jax.Array]:
        shares = jnp.where(self.problem.live, shares, 0)
        shares /= jnp.maximum(shares.sum(0, keepdims=True), 1)
        return shares, jnp.where(self.problem.capacities > 0, jnp.minimum(prices, 1), 0)

    def move_shares(self, shares: jax.Array, paid: jax.Array, steps: jax.Array) -> jax.Array:
        return descend_shares(shares, paid - 1, steps, at_most=True)

    def move_prices(self, prices: jax.Array, steps: jax.Array) -> jax.Array:
        return jnp.maximum(prices - steps * self.problem.capacities, 0)

    def score(self, shares: jax.Array, prices: jax.Array, loads: jax.Array) -> pdhg.Answer:
        problem = self.problem
        shares /= jnp.maximum(peak(problem.table, ratio(loads, problem.capacities)), 1)
        value, bound = MAX_FLOW.value(problem, shares), MAX_FLOW.bound(problem, prices)
        return pdhg.Answer(shares, prices, -value, -bound)

    def price_scale(self, prices: jax.Array) -> jax.Array:
        problem = self.problem
        loaded = problem.loads(problem.even_shares) > 0
        return ratio(loaded.astype(prices.dtype), problem.mean_hops.astype(prices.dtype))

    def report(self, problem: Problem, shares: jax.Array, prices: jax.Array) -> pdhg.Answer:
        kept = self._kept(problem)
        # A cut demand is priced out on its tunnels' narrowest links. That costs as much as the
        # program's bound already allowed for it, so the bound holds for the whole demand.
        shortfall = jnp.where(kept < 1, jnp.maximum(1 + 1e-12 - cheapest(problem, prices), 0), 0)
        narrowest = bottleneck(problem.table, ratio(1, problem.capacities))
        raised = jnp.where(problem.live, shortfall[None], 0)
        prices += jnp.zeros_like(prices).at[narrowest.link].max(raised)
        answer = _exact(MAX_FLOW, problem, shares * kept[None], prices)
        # No prices at all prove that no more than all demand fits.
        return pdhg.better(
            answer, answer._replace(prices=0 * prices, bound=-jnp.ones_like(answer.bound))
        )

    def _kept(self, problem: Problem) -> jax.Array:
        """[P] The part of each demand that the program has."""
        whole = MAX_FLOW.normalized(problem).demands
        return jnp.where(self.problem.demands < whole, ratio(self.problem.demands, whole), 1)


TASKS: dict[Objective, type[Task]] = {MLU: LeastMlu, MAX_FLOW: MostFlow}


def solve(
    objective: Objective,
    problem: Problem,
    *,
    gap: jax.typing.ArrayLike = 1e-3,
    max_iterations: jax.typing.ArrayLike = 10_000,
    shares: jax.Array | None = None,
    prices: jax.Array | None = None,
) -> tuple[pdhg.Answer, jax.Array]:
    """Solves one problem in its own precision, under `jit` or `vmap`, from an optional guess.

    Returns:
        Feasible shares with their value, prices with the bound that they prove, and the number of
        iterations.
    """
    task = TASKS[objective].create(problem)
    shares = 0 * problem.even_shares if shares is None else shares
    prices = 0 * problem.capacities if prices is None else prices
    state = pdhg.init(task, *task.guess(problem, shares, prices))
    state = pdhg.advance(task, state, pdhg.Goal(gap), max_iterations)
    answer = task.report(problem, state.best.shares, state.best.prices)
    return answer._replace(value=abs(answer.value), bound=abs(answer.bound)), state.iterations


def _exact(
    objective: Objective, problem: Problem, shares: jax.Array, prices: jax.Array
) -> pdhg.Answer:
    exact = assess_one(objective, problem, shares, prices)
    return pdhg.Answer(*map(jnp.asarray, (exact.shares, prices, exact.value, exact.bound)))
