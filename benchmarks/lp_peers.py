"""Free LP solvers, each through its own interface. Each runs in a process of its own.

A peer takes the program and returns a function from a tolerance to the variables and the duals of
the inequalities. What it does before it returns counts as model building or compilation.
"""

from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.measure import timed

Solve = Callable[[float], tuple[np.ndarray, np.ndarray]]


class StandardForm(NamedTuple):
    """Minimise `cost @ x` over `x >= 0`, with `rows @ x <= limits`; the first rows are equal."""

    cost: np.ndarray
    rows: sparse.csc_array
    limits: np.ndarray
    equalities: int

    @property
    def floors(self) -> np.ndarray:
        return np.where(np.arange(len(self.limits)) < self.equalities, self.limits, -np.inf)


def _highs(program: StandardForm, solver: str) -> Solve:
    import highspy

    model, rows = highspy.HighsLp(), program.rows
    model.num_row_, model.num_col_ = rows.shape
    model.col_cost_, model.col_lower_ = program.cost, np.zeros(model.num_col_)
    model.col_upper_ = np.full(model.num_col_, np.inf)
    model.row_lower_, model.row_upper_ = program.floors, program.limits
    matrix = model.a_matrix_
    matrix.start_, matrix.index_, matrix.value_ = rows.indptr, rows.indices, rows.data
    highs = highspy.Highs()
    for option, value in {"output_flag": False, "solver": solver, "run_crossover": "off"}.items():
        highs.setOptionValue(option, value)
    highs.passModel(model)

    def solve(tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        highs.clearSolver()
        highs.setOptionValue("ipm_optimality_tolerance", tolerance)
        highs.run()
        solution = highs.getSolution()
        return np.array(solution.col_value), -np.array(solution.row_dual)

    return solve


def _scs(program: StandardForm) -> Solve:
    import scs

    count, size = program.rows.shape
    rows = sparse.csc_matrix(sparse.vstack([program.rows, -sparse.eye_array(size)]))
    data = {"A": rows, "b": np.append(program.limits, np.zeros(size)), "c": program.cost}
    cone = {"z": program.equalities, "l": count + size - program.equalities}

    def solve(tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        result = scs.solve(data, cone, eps_abs=tolerance, eps_rel=tolerance, verbose=False)
        return result["x"], result["y"][:count]

    return solve


def _pdlp(program: StandardForm) -> Solve:
    import os

    from ortools.pdlp import solvers_pb2
    from ortools.pdlp.python import pdlp

    model, size = pdlp.QuadraticProgram(), len(program.cost)
    model.objective_vector, model.constraint_matrix = program.cost, sparse.csc_matrix(program.rows)
    model.constraint_lower_bounds, model.constraint_upper_bounds = program.floors, program.limits
    model.variable_lower_bounds, model.variable_upper_bounds = np.zeros(size), np.full(size, np.inf)

    def solve(tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        threads = os.cpu_count() if size > 50_000 else 1
        settings = solvers_pb2.PrimalDualHybridGradientParams(num_threads=threads)
        criteria = settings.termination_criteria.simple_optimality_criteria
        criteria.eps_optimal_absolute = criteria.eps_optimal_relative = tolerance
        result = pdlp.primal_dual_hybrid_gradient(model, settings)
        return result.primal_solution, -result.dual_solution

    return solve


def _mpax(program: StandardForm) -> Solve:
    import jax
    import mpax
    from jax.experimental.sparse import BCOO

    jax.config.update("jax_enable_x64", True)
    rows, split, size = -program.rows.tocsr(), program.equalities, len(program.cost)
    equal, at_least = (BCOO.from_scipy_sparse(part) for part in (rows[:split], rows[split:]))
    limits = np.split(-program.limits, [split])
    model = mpax.create_lp(
        program.cost, equal, limits[0], at_least, limits[1], np.zeros(size), np.full(size, np.inf)
    )
    leaves, structure = jax.tree.flatten(model)
    arrays = {index: leaf for index, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}

    def optimize(arrays: dict[int, jax.Array], tolerance: float) -> tuple[jax.Array, jax.Array]:
        model = structure.unflatten([arrays.get(index, leaf) for index, leaf in enumerate(leaves)])
        result = mpax.r2HPDHG(eps_abs=tolerance, eps_rel=tolerance).optimize(model)
        return result.primal_solution, result.dual_solution

    compiled = jax.jit(optimize).lower(arrays, 1.0).compile()
    return lambda tolerance: jax.device_get(compiled(arrays, tolerance))


PEERS: dict[str, Callable[[StandardForm], Solve]] = {
    "HiGHS IPM": lambda program: _highs(program, "ipm"),
    "HiGHS simplex": lambda program: _highs(program, "simplex"),
    "PDLP": _pdlp,
    "SCS": _scs,
    "MPAX": _mpax,
}


def serve(name: str, parent: Connection) -> None:
    """Receives a program, then answers each tolerance with a solution and its seconds."""
    program = parent.recv()
    solve, preparation = timed(lambda: PEERS[name](program))
    parent.send(preparation)
    while True:
        tolerance = parent.recv()
        parent.send(timed(lambda: solve(tolerance)))
