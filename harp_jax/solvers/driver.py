"""Runs PDHG over a batch of matrices, within limits, until float64 confirms the goal.

Call everything here under `jax.enable_x64`.
"""

import dataclasses
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from harp_jax.backends import on_cpu
from harp_jax.compilation import cached_jit
from harp_jax.problem import Problem, cast
from harp_jax.progress import report
from harp_jax.solution import Batch, Solution
from harp_jax.solvers import pdhg
from harp_jax.solvers.programs import Task

# Float32 is faster, and nearly always enough. Past these it hands over to float64.
_FLOAT32_GAP = 2e-5
_FLOAT32_ITERATIONS = 2_000

Guess = tuple[ArrayLike, ArrayLike] | None  # [batch, K, P] shares and [batch, E] prices.


class NearOptimum(NamedTuple):
    """A guess that the first steps should trust."""

    shares: jax.Array
    prices: jax.Array


@dataclasses.dataclass
class Budget:
    """What one batch may spend, and what each of its matrices has spent."""

    max_iterations: int
    deadline: float = np.inf
    iterations: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(1, int))

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline


def prove(
    kind: type[Task],
    batch: Batch,
    goal: pdhg.Goal,
    budget: Budget,
    guess: Guess = None,
) -> Solution:
    """Solves to the goal, or as near as the budget allows, from a guess at shares and prices."""
    gap = np.asarray(goal.gap)
    # The margin keeps rounding from sending an answer that was just in time on to float64.
    rough = goal._replace(gap=np.maximum(0.98 * gap, _FLOAT32_GAP))
    solution = iterate(kind, batch, rough, budget, guess, most=_FLOAT32_ITERATIONS)
    unproven = ~goal.reached(np.asarray(solution.value), np.asarray(solution.bound))
    if (unproven & (budget.iterations < budget.max_iterations)).any() and not budget.out_of_time:
        goal = goal._replace(gap=np.where(unproven, 0.98 * gap, np.inf))
        guess = solution.shares, solution.prices
        solution = iterate(kind, batch, goal, budget, guess, dtype=jnp.float64)
    return solution


def iterate(
    kind: type[Task],
    batch: Batch,
    goal: pdhg.Goal,
    budget: Budget,
    guess: Guess = None,
    *,
    details: Any = None,
    most: float = np.inf,
    dtype: jax.typing.DTypeLike = jnp.float32,
) -> Solution:
    """Runs in stretches of about half a second, between which the clock and Ctrl-C are heard."""
    size = len(batch.demands)
    goals = np.stack([np.broadcast_to(part, size) for part in goal], axis=1).astype(dtype)
    allowed = np.minimum(np.broadcast_to(budget.max_iterations - budget.iterations, size), most)
    slots = size * batch.network.live.size
    stretch = int(1e8 / (slots + 5e3 * size) if on_cpu() else 1e10 / (slots + 1e6))
    stretch = max(stretch, pdhg.STEPS_PER_CHECK)
    state, until = _begin(kind, np.dtype(dtype).name, batch, details, guess), 0
    while True:
        until += 0 if budget.out_of_time else stretch
        limits = np.minimum(until, allowed).astype(np.int32)
        state, solution = _advance(kind, batch, details, state, goals, limits)
        iterations, *_ = jax.device_get((state.iterations, solution.value, solution.bound))
        if budget.out_of_time or ((iterations < limits) | (limits == allowed)).all():
            budget.iterations = budget.iterations + iterations
            return solution
        report(f"iteration {(budget.iterations + iterations).max():,}")


@cached_jit(static=2)
def _begin(kind: type[Task], dtype: str, batch: Batch, details: Any, guess: Any) -> pdhg.State:
    def one(problem: Problem, details: Any, guess: Any) -> pdhg.State:
        task = kind.create(problem, details)
        shares, prices = guess or (0 * problem.even_shares, 0 * problem.capacities)
        task, shares, prices = cast((task, *task.guess(problem, shares, prices)), dtype)
        state = pdhg.init(task, shares, prices)
        return pdhg.trusting(task.problem, state) if isinstance(guess, NearOptimum) else state

    return batch.map(one, details, guess)


@cached_jit(static=1, donated=2)
def _advance(
    kind: type[Task],
    batch: Batch,
    details: Any,
    states: pdhg.State,
    goals: jax.Array,
    limits: jax.Array,
) -> tuple[pdhg.State, Solution]:
    def one(
        problem: Problem, details: Any, state: pdhg.State, goal: jax.Array, limit: jax.Array
    ) -> tuple[pdhg.State, Solution]:
        task = kind.create(problem, details)
        state = pdhg.advance(cast(task, goal.dtype), state, pdhg.Goal(*goal), limit)
        best = cast(state.best[:2], problem.demands.dtype)
        shares, prices = (jnp.where(jnp.isfinite(x), x, 0) for x in best)
        shares, prices, value, bound = task.report(problem, shares, prices)
        return state, Solution(shares, problem.loads(shares), value, prices, bound)

    return batch.map(one, details, states, goals, limits)
