"""Each method, prepared for one set of capacities, as a way from matrices to routings."""

import abc
import functools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from harp_jax.compilation import batch_size, outer_jit
from harp_jax.errors import InputError
from harp_jax.models.inference import TrainedModel
from harp_jax.network import Network
from harp_jax.objectives import Objective
from harp_jax.plans import Carried
from harp_jax.problem import Problem
from harp_jax.routing import Proof, Routing
from harp_jax.solution import Batch, Solution, assess, assess_rescaled
from harp_jax.solvers import ecmp, lp
from harp_jax.solvers.auto import solve_auto, solve_near
from harp_jax.solvers.driver import Budget, Guess, prove
from harp_jax.solvers.pdhg import Goal
from harp_jax.solvers.programs import TASKS
from harp_jax.traffic.predictors import windows
from harp_jax.tunnels.packing import Packed, pack
from harp_jax.tunnels.table import padded_to

_MOST_FOR_AN_LP = 50_000  # Tunnel slots.
_create_problem = outer_jit(Problem.create)


class Settings(NamedTuple):
    network: Network
    method: str
    objective: Objective
    gap: float
    max_iterations: int
    time_limit: float  # For each matrix.
    lengths: np.ndarray | None  # [links] Given where short paths are preferred.
    model: TrainedModel | None

    def budget(self, matrices: int) -> Budget:
        return Budget(self.max_iterations, time.monotonic() + matrices * self.time_limit)


class Request(NamedTuple):
    matrices: np.ndarray  # [up to size, nodes, nodes] With zero diagonals.
    size: int = 1  # Each new one compiles.
    start: Routing | None = None
    before: np.ndarray | None = None  # [time, nodes, nodes] For a model that reads them.
    previous: Carried | None = None
    capacities: np.ndarray | None = None  # [matrices, links] Where each has its own.


class Method(abc.ABC):
    batch_size = 1

    def __init__(self, settings: Settings, capacities: np.ndarray) -> None:
        self.settings, self.capacities = settings, capacities
        self._routing = functools.partial(
            Routing, settings.network, settings.objective.name, settings.method
        )

    @abc.abstractmethod
    def route(self, request: Request) -> Iterator[Routing]:
        """One routing for each matrix."""


class OverTunnels(Method):
    """A method that splits demands over listed tunnels."""

    def __init__(self, settings: Settings, capacities: np.ndarray, packed: Packed) -> None:
        super().__init__(settings, capacities)
        self.packed, (tunnels, _, table) = packed, packed
        self.tunnels, self.batch_size = tunnels, batch_size(table.hops.size)
        self._problem = self._problem_under(capacities)
        self._routable = self._pairs_with(self._problem.live)

    @abc.abstractmethod
    def solve(self, batch: Batch, budget: Budget, request: Request) -> Solution: ...

    def prover(self, batch: Batch, solution: Solution) -> Callable[[], Solution]:
        """Where the prices and bounds come from."""
        return lambda: solution

    def status(self, value: float, bound: float, iterations: int, budget: Budget) -> str:
        return "unrefined"

    def route(self, request: Request) -> Iterator[Routing]:
        (matrices, size, *_), batch = request, self._batch(request)
        links, budget = len(self.capacities), self.settings.budget(len(matrices))
        with jax.enable_x64():
            solution = Solution(*map(np.asarray, self.solve(batch, budget, request)))
        proven, iterations = self.prover(batch, solution), np.broadcast_to(budget.iterations, size)

        def proof(index: int, scale: float) -> Proof:
            prices, bound = np.asarray(proven().prices), np.asarray(proven().bound)
            return Proof(prices[index, :links], abs(float(bound[index])) * scale)

        for index, matrix in enumerate(matrices):
            value, bound, scale = float(solution.value[index]), float(solution.bound[index]), 1.0
            capacities, routable = self.capacities, self._routable
            if request.capacities is not None:
                capacities = request.capacities[index]
                routable = self._pairs_with(self._problem_under(capacities).live)
            if self.settings.objective.may_drop_demand and matrix.any():
                # A problem knows only the demand that has a tunnel; the rest is unsatisfied.
                scale = float(np.where(routable, matrix, 0).sum() / matrix.sum())
            yield self._routing(
                capacities=capacities,
                demands=matrix,
                routable=routable,
                tunnels=self.tunnels,
                splits=np.asarray(solution.shares)[index].T[
                    : self.tunnels.num_pairs, : self.tunnels.k
                ],
                loads=np.asarray(solution.loads)[index, :links],
                value=abs(value) * scale,
                status=self.status(value, bound, iterations[index], budget),
                iterations=int(iterations[index]),
                prove=functools.partial(proof, index, scale),
            )

    def _batch(self, request: Request) -> Batch:
        # A short batch is filled up with empty matrices, which need no iterations.
        demands, past = padded_to(self.packed.demands(request.matrices).T, request.size).T, None
        if request.before is not None and self.settings.model is not None:
            series = np.concatenate([self.packed.demands(request.before), demands])
            times = range(len(request.before), len(series))
            past = series[windows(times, self.settings.model.memory)]
        wanted = np.arange(request.size) < len(request.matrices)
        capacities = None
        if request.capacities is not None:
            capacities = padded_to(self.packed.links(request.capacities).T, request.size).T
        return Batch(self._problem, demands, past, wanted, capacities)

    def _problem_under(self, capacities: np.ndarray) -> Problem:
        table = self.packed.table
        with jax.enable_x64():
            return _create_problem(table, self.packed.links(capacities), np.zeros(table.shape[1]))

    def _pairs_with(self, live: jax.Array) -> np.ndarray:
        """[K, P] -> [nodes, nodes]"""
        routable = np.zeros((self.settings.network.num_nodes,) * 2, bool)
        routable[tuple(self.tunnels.pairs.T)] = np.asarray(live)[:, : self.tunnels.num_pairs].any(0)
        return routable

    def _padded(self, plan: Carried) -> tuple[np.ndarray, np.ndarray]:
        """Its [K, P] shares and [P] totals."""
        sizes = self.packed.sizes
        return sizes.slots(plan.splits), padded_to(plan.totals, sizes.pairs)

    def _for_each(self, batch: Batch, splits: np.ndarray) -> np.ndarray:
        """[pairs, k] -> [batch, K, P]"""
        return np.repeat(self.packed.sizes.slots(splits)[None], len(batch.demands), axis=0)


class Refined(OverTunnels):
    """`auto` and `pdhg`."""

    def solve(self, batch: Batch, budget: Budget, request: Request) -> Solution:
        settings, guess = self.settings, self._guesser(batch, request.start)
        if settings.method == "auto" and request.previous is not None:
            return self._near(batch, budget, guess, request.previous)
        if settings.method == "auto":
            lengths = None if settings.lengths is None else self.packed.links(settings.lengths)
            return solve_auto(settings.objective, batch, settings.gap, budget, guess, lengths)
        return prove(TASKS[settings.objective], batch, Goal(settings.gap), budget, guess())

    def status(self, value: float, bound: float, iterations: int, budget: Budget) -> str:
        if Goal(self.settings.gap).reached(value, bound):
            return "proven"
        if iterations >= budget.max_iterations:
            return "iteration_limit"
        return "time_limit" if budget.out_of_time else "precision_limit"

    def _near(
        self, batch: Batch, budget: Budget, guess: Callable[[], Guess], previous: Carried
    ) -> Solution:
        objective, gap = self.settings.objective, self.settings.gap
        pairs, k = previous.splits.shape
        solution = solve_near(objective, batch, gap, budget, guess, *self._padded(previous))
        if not objective.may_drop_demand or pairs * k > _MOST_FOR_AN_LP:
            return solution
        # PDHG moves nothing on or off a full link, and where demand is dropped many are full.
        shares = np.array(solution.shares)
        for index in np.flatnonzero(np.asarray(solution.value) > -1 + 1e-9):
            program = lp.build_program(
                self.tunnels, objective, self.capacities, batch.demands[index, :pairs]
            )
            splits = lp.least_moved(program, shares[index, :k, :pairs].T, previous.splits)
            shares[index] = self.packed.sizes.slots(splits)
        return assess(objective, batch, shares, solution.prices)

    def _guesser(self, batch: Batch, start: Routing | None) -> Callable[[], Guess]:
        """The model runs only if asked: demand that all fits is admitted sooner without it."""
        if start is None:
            model = self.settings.model
            return lambda: model.guess(batch) if model else None
        shapes = self.tunnels.hops.shape, self.capacities.shape
        if start.splits is None or (start.splits.shape, start.loads.shape) != shapes:
            raise InputError("the routing to start from has other tunnels; leave it out")
        prices = self.packed.links(start.prices) + batch.no_prices
        shares = self._for_each(batch, start.splits)
        return lambda: (shares, prices)


class LinearProgram(OverTunnels):
    """`scs` and `highs`."""

    def __init__(self, settings: Settings, capacities: np.ndarray, packed: Packed) -> None:
        super().__init__(settings, capacities, packed)
        self.batch_size = 1

    def solve(self, batch: Batch, budget: Budget, request: Request) -> Solution:
        objective, demands = self.settings.objective, batch.demands[0, : self.tunnels.num_pairs]
        program = lp.build_program(self.tunnels, objective, self.capacities, demands)
        splits, prices = lp.solve_program(program, objective, self.settings.method)
        return assess(
            objective, batch, self._for_each(batch, splits), self.packed.links(prices[None])
        )


class Unpriced(OverTunnels):
    """A method that has no prices of its own borrows PDHG's, but only when they are asked for."""

    def prover(self, batch: Batch, solution: Solution) -> Callable[[], Solution]:
        settings = self.settings

        @functools.cache
        def proven() -> Solution:
            budget = settings.budget(len(batch.demands))
            with jax.enable_x64():
                return prove(TASKS[settings.objective], batch, Goal(settings.gap), budget)

        return proven


class Model(Unpriced):
    def solve(self, batch: Batch, budget: Budget, request: Request) -> Solution:
        assert self.settings.model is not None
        return self.settings.model.solve(batch)


class FixedShares(Unpriced):
    """Shares that do not depend on the matrix: ECMP's, or those of an earlier routing."""

    def __init__(
        self, settings: Settings, capacities: np.ndarray, packed: Packed, plan: Carried
    ) -> None:
        super().__init__(settings, capacities, packed)
        self._shares = self._padded(plan)

    def solve(self, batch: Batch, budget: Budget, request: Request) -> Solution:
        return assess_rescaled(self.settings.objective, batch, *self._shares)


class UnlistedEcmp(Method):
    def __init__(self, settings: Settings, capacities: np.ndarray, hops: ecmp.NextHops) -> None:
        super().__init__(settings, capacities)
        self._hops = hops

    def route(self, request: Request) -> Iterator[Routing]:
        network, objective = self.settings.network, self.settings.objective
        for matrix in request.matrices:
            flow = ecmp.route_unlisted(network, self._hops, objective, self.capacities, matrix)
            yield self._routing(
                capacities=self.capacities,
                demands=matrix,
                routable=flow.routable,
                tunnels=None,
                splits=None,
                loads=flow.loads,
                value=flow.value,
                status="unrefined",
                iterations=0,
                prove=functools.partial(Proof, flow.prices, flow.bound),
            )


SOLVERS: dict[str, type[OverTunnels]] = {
    "auto": Refined,
    "pdhg": Refined,
    "scs": LinearProgram,
    "highs": LinearProgram,
}


def prepare_ecmp(settings: Settings, capacities: np.ndarray, metric: str) -> Method:
    hops = ecmp.next_hops(settings.network, capacities, metric)
    listed = ecmp.list_paths(settings.network, hops, metric)
    if listed is None:
        return UnlistedEcmp(settings, capacities, hops)
    paths, splits = listed
    return FixedShares(
        settings, capacities, pack([paths])[0], Carried(paths, splits, splits.sum(1))
    )
