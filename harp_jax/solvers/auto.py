"""The default method: a proven routing that drops nothing needlessly and moves or travels little.

Call everything here under `jax.enable_x64`.
"""

from collections.abc import Callable

import chex
import numpy as np
from numpy.typing import ArrayLike

from harp_jax.objectives import MAX_FLOW, MLU, Objective
from harp_jax.solution import Batch, Solution, assess, assess_rescaled
from harp_jax.solvers.driver import Budget, Guess, iterate, prove
from harp_jax.solvers.pdhg import Goal
from harp_jax.solvers.programs import LeastMlu, MostFlow
from harp_jax.solvers.shortening import Preference, Shortening
from harp_jax.solvers.staying import Previous, Staying

_LENGTH_GAP = 0.019
_MOVING_GAP, _MOST_STAYING = 0.02, 3_000
_OVERLOAD_GAP = 1e-3
_MOST_SHORTENING = 1_000
# An optimal MLU this near to 1 counts as demand that fits.
_FITS = 1e-7


def solve_auto(
    objective: Objective,
    batch: Batch,
    gap: float,
    budget: Budget,
    guess: Callable[[], Guess],
    lengths: np.ndarray | None,
) -> Solution:
    """Proves `gap` and then, given [E] `lengths`, spends what is left of it on shorter paths."""
    if objective is MAX_FLOW:
        solution = _most_flow(batch, gap, budget, guess)
        limit = np.ones(len(batch.demands))
    else:
        goal = Goal(gap if lengths is None else gap / 2)
        solution = prove(LeastMlu, batch, goal, budget, guess())
        limit = np.maximum(
            np.asarray(solution.value), np.asarray(solution.bound) * (1 + 0.95 * gap)
        )
    if lengths is None:
        return solution

    each = np.ones(len(limit))
    margin = each * np.clip(gap / 4, 1e-4, 1e-3)

    def improve(preference: Preference, gaps: ArrayLike) -> chex.Array:
        goal = Goal(np.asarray(gaps), good_value=0.0)
        start = preference.reference, solution.prices
        return iterate(
            Shortening, batch, goal, budget, start, details=preference, most=_MOST_SHORTENING
        ).shares

    shares, lengths = solution.shares, np.outer(each, lengths)
    if objective is MLU and (overloaded := np.asarray(solution.value) > 1).any():
        least_overload = Preference(shares, limit, margin, 0 * lengths, each)
        shares = improve(least_overload, np.where(overloaded, _OVERLOAD_GAP, np.inf))
    shares = improve(
        Preference(shares, np.minimum(limit, 1), margin, lengths, 0 * each), _LENGTH_GAP
    )
    return assess(objective, batch, shares, solution.prices)


def solve_near(
    objective: Objective,
    batch: Batch,
    gap: float,
    budget: Budget,
    guess: Callable[[], Guess],
    previous: np.ndarray,
    totals: np.ndarray,
) -> Solution:
    """Proves `gap`, and spends it on staying near [K, P] shares that summed to [P] `totals`."""
    each, live = np.ones(len(batch.demands)), np.asarray(batch.network.live)
    shortest = np.where(live, batch.network.table.hops, np.inf).argmin(0)
    homeless = ~(previous * live).any(0) & (np.arange(len(live))[:, None] == shortest)
    kept = assess_rescaled(MLU, batch, previous + homeless, np.ones_like(totals))
    if objective is MAX_FLOW:
        solution, limit = _most_flow(batch, gap, budget, guess), each
        start = np.asarray(kept.shares) * np.asarray(solution.shares).sum(1, keepdims=True)
        stays = np.asarray(assess(MAX_FLOW, batch, start).value) <= (1 - 1e-12) * solution.value
    else:
        # The tighter the bound, the more of the gap is left to spend.
        start, enough = np.asarray(kept.shares), np.asarray(kept.value) / (1 + gap)
        goal = Goal(min(max(gap / 40, 2.5e-5), gap / 2), hopeless_bound=enough)
        solution = prove(LeastMlu, batch, goal, budget, (start, batch.no_prices))
        value, bound = np.asarray(solution.value), np.asarray(solution.bound)
        limit, stays = np.maximum(value, bound * (1 + 0.97 * gap)), bound >= enough
    shares = start
    if not stays.all():
        margin = each * np.clip(gap / 50, 2e-5, 1e-3)
        limits = Preference(solution.shares, limit, margin, batch.no_prices, 0 * each)
        details = Previous(limits, *(np.repeat(x[None], len(each), 0) for x in (previous, totals)))
        goal = Goal(np.where(stays, np.inf, _MOVING_GAP), good_value=0.0)
        found = iterate(
            Staying,
            batch,
            goal,
            budget,
            (start, solution.prices),
            details=details,
            most=_MOST_STAYING,
        )
        shares = np.where(stays[:, None, None], start, found.shares)
    return assess(objective, batch, shares, solution.prices)


def _most_flow(batch: Batch, gap: float, budget: Budget, guess: Callable[[], Guess]) -> Solution:
    """A gap in flow would allow dropping some demand that fits, so first ask whether all does."""
    fit = prove(LeastMlu, batch, Goal(1e-3, good_value=0.99, hopeless_bound=1), budget)
    close_call = Goal(_FITS, good_value=1, hopeless_bound=1)
    if not close_call.reached(np.asarray(fit.value), np.asarray(fit.bound)).all():
        fit = prove(LeastMlu, batch, close_call, budget, (fit.shares, fit.prices))
    fits = np.asarray(fit.value) <= 1 + min(_FITS, gap)
    shares, prices = np.asarray(fit.shares), batch.no_prices
    if not fits.all():
        flow = prove(MostFlow, batch, Goal(np.where(fits, np.inf, gap)), budget, guess())
        if not fits.any():
            return flow
        shares = np.where(fits[:, None, None], shares, flow.shares)
        prices = np.where(fits[:, None], prices, flow.prices)
    return assess(MAX_FLOW, batch, shares, prices)
