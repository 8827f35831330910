"""Each method, prepared for one set of capacities, as a way from matrices to routings."""

import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np

from harp_jax.batching import Method, OverTunnels, Request, Settings, without_diagonal
from harp_jax.errors import InputError
from harp_jax.plans import Carried
from harp_jax.routing import Proof, Routing
from harp_jax.solution import Batch, Solution, assess, assess_rescaled
from harp_jax.solvers import ecmp, lp
from harp_jax.solvers.auto import solve_auto, solve_near
from harp_jax.solvers.driver import Budget, Guess, prove
from harp_jax.solvers.pdhg import Goal
from harp_jax.solvers.programs import TASKS
from harp_jax.tunnels.packing import Packed, pack

_MOST_FOR_AN_LP = 50_000  # Tunnel slots.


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

    def statuses(self, solution: Solution, budget: Budget) -> list[str]:
        proven = Goal(self.settings.gap).reached(*jax.device_get((solution.value, solution.bound)))
        other = "time_limit" if budget.out_of_time else "precision_limit"
        limit = np.where(budget.iterations >= budget.max_iterations, "iteration_limit", other)
        return np.where(proven, "proven", limit).tolist()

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
                self.tunnels, objective, self.capacities, np.asarray(batch.demands)[index, :pairs]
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
        objective, demands = self.settings.objective, self.tunnels.demands(request.matrices[0])
        program = lp.build_program(self.tunnels, objective, self.capacities, demands)
        splits, prices = lp.solve_program(program, objective, self.settings.method)
        return assess(
            objective, batch, self._for_each(batch, splits), self.packed.links(prices[None])
        )


class Unpriced(OverTunnels):
    """A method that has no prices of its own borrows PDHG's, but only when they are asked for."""

    def prover(self, request: Request, solution: Solution) -> Callable[[], Solution]:
        settings = self.settings

        @functools.cache
        def proven() -> Solution:
            task, budget = TASKS[settings.objective], settings.budget(len(request.matrices))
            with jax.enable_x64():
                batch = self._batch(request._replace(before=None))
                return jax.device_get(prove(task, batch, Goal(settings.gap), budget))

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
        for matrix in without_diagonal(request.matrices):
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
