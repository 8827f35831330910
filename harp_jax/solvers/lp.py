"""Both objectives as one linear program, for SCS or HiGHS through CVXPY."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from harp_jax.memory import check_memory
from harp_jax.objectives import Objective
from harp_jax.tunnels.paths import Tunnels

_BYTES_PER_VARIABLE, _BYTES_PER_HOP = 500, 150  # With the copies that CVXPY and a solver make.


class PathProgram(NamedTuple):
    """The program over the shares `x` of the live tunnels of the pairs that have demand.

    `mlu` minimises t, with `utilization @ x <= t` and `sums @ x == 1`.
    `max_flow` maximises `gain @ x`, with `utilization @ x <= 1` and `sums @ x <= 1`.
    """

    chosen: np.ndarray  # [pairs, K] The tunnels that have a variable.
    utilization: sparse.csc_array  # [links, variables]
    sums: sparse.csc_array  # [pairs with a variable, variables]
    gain: np.ndarray  # [variables]
    price_per_dual: np.ndarray  # [links] Turns the duals of the link rows into prices.


def build_program(
    tunnels: Tunnels, objective: Objective, capacities: np.ndarray, demands: np.ndarray
) -> PathProgram:
    """Takes [links] capacities and [pairs] demands, and scales them to suit solvers' tolerances."""
    chosen = tunnels.live(capacities) & (demands > 0)[:, None]
    hops = tunnels.hops[chosen]
    needed = _BYTES_PER_VARIABLE * len(hops) + _BYTES_PER_HOP * int(hops.sum())
    check_memory(needed, "this linear program", "use method 'auto', or fewer tunnels per pair")
    links = tunnels.links_of(chosen)
    counts = chosen.sum(1)
    demand, counts = np.repeat(demands, counts), counts[counts > 0]
    per_capacity = np.divide(1, capacities, np.zeros(len(capacities)), where=capacities > 0)
    utilization = sparse.csc_array(
        (np.repeat(demand, hops) * per_capacity[links], links, np.append(0, hops.cumsum())),
        (len(capacities), len(hops)),
    )
    pairs = np.repeat(np.arange(len(counts)), counts)
    sums = sparse.csc_array(
        (np.ones(len(pairs)), pairs, np.arange(len(pairs) + 1)), (len(counts), len(pairs))
    )
    unit = demand.mean() if len(demand) else 1.0
    if not objective.may_drop_demand and len(demand):
        # Shares in proportion to how little they load their links give an MLU near the optimum.
        weights = 1 / utilization.sum(0)
        utilization /= (utilization @ (weights / (sums @ weights)[pairs])).max()
    return PathProgram(chosen, utilization, sums, demand / unit, unit * per_capacity)


def solve_program(
    program: PathProgram, objective: Objective, solver: str, **options: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Returns [pairs, K] shares and [links] prices, as accurate as the solver's tolerance."""
    import cvxpy as cp  # Takes a second, which other methods should not pay.

    shares = np.zeros(program.chosen.shape)
    if not program.chosen.any():
        return shares, np.zeros(len(program.price_per_dual))
    x = cp.Variable(len(program.gain), nonneg=True)
    if objective.may_drop_demand:
        fits = program.utilization @ x <= 1
        model = cp.Problem(cp.Maximize(program.gain @ x), [fits, program.sums @ x <= 1])
    else:
        mlu = cp.Variable()
        fits = program.utilization @ x <= mlu
        model = cp.Problem(cp.Minimize(mlu), [fits, program.sums @ x == 1])
    with warnings.catch_warnings():
        # The gap that the prices prove says how inaccurate.
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        model.solve(solver=solver.upper(), **options)
    if x.value is None:
        raise RuntimeError(f"{solver} ended with status '{model.status}'; try method 'auto'")
    shares[program.chosen] = x.value
    return shares, np.maximum(fits.dual_value, 0) * program.price_per_dual


def least_moved(program: PathProgram, splits: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """[pairs, K] Feasible shares with the sums of `splits` that add least to the previous ones."""
    from scipy.optimize import linprog

    # Each share is a part up to its previous size, which is free, and the rest.
    kept, size = previous[program.chosen], len(program.gain)
    result = linprog(
        np.append(np.zeros(size), program.gain / program.gain.mean()),
        sparse.hstack([program.utilization] * 2),
        np.ones(program.utilization.shape[0]),
        sparse.hstack([program.sums] * 2),
        program.sums @ splits[program.chosen],
        np.column_stack([np.zeros(2 * size), np.append(kept, np.ones(size))]),
        options={"primal_feasibility_tolerance": 1e-10},
    )
    splits = splits.copy()
    if result.success:
        splits[program.chosen] = result.x.reshape(2, size).sum(0)
    return splits
