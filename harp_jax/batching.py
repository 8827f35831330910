"""What all methods share: the way from a batch of matrices, over a device, to routings."""

import abc
import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from harp_jax.backends import batch_size, on_cpu, start_fetching
from harp_jax.compilation import cached_jit
from harp_jax.models.inference import TrainedModel
from harp_jax.network import Network
from harp_jax.objectives import Objective
from harp_jax.plans import Carried
from harp_jax.problem import Problem
from harp_jax.routing import Proof, Routing
from harp_jax.solution import Batch, Solution, batch_mesh
from harp_jax.solvers.driver import Budget
from harp_jax.traffic.predictors import windows
from harp_jax.tunnels.operators import take
from harp_jax.tunnels.packing import Packed
from harp_jax.tunnels.table import Table, padded_to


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
    matrices: np.ndarray  # [up to size, nodes, nodes] The caller's own; the diagonals are ignored.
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
        """One routing for each matrix. A device may be at work until the first is asked for."""


class OverTunnels(Method):
    """A method that splits demands over listed tunnels."""

    def __init__(self, settings: Settings, capacities: np.ndarray, packed: Packed) -> None:
        super().__init__(settings, capacities)
        self.packed, tunnels, table = packed, packed.tunnels, packed.table
        devices = jax.local_device_count() if table.mesh is None else 1
        self.tunnels, self.batch_size = tunnels, devices * batch_size(table.hops.size)
        self._mesh = batch_mesh() if devices > 1 else None
        with jax.enable_x64():
            self._problem = Problem(table, *_under(table, packed.links(capacities)))

    @abc.abstractmethod
    def solve(self, batch: Batch, budget: Budget, request: Request) -> Solution: ...

    def prover(self, request: Request, solution: Solution) -> Callable[[], Solution]:
        """Where the prices and bounds come from."""
        return lambda: solution

    def statuses(self, solution: Solution, budget: Budget) -> list[str]:
        return ["unrefined"] * len(solution.value)

    def route(self, request: Request) -> Iterator[Routing]:
        budget = self.settings.budget(len(request.matrices))
        with jax.enable_x64():
            solution = self.solve(self._batch(request), budget, request)
            statuses, solution = self.statuses(solution, budget), start_fetching(solution)
        return self._routings(request, solution, statuses, budget.iterations)

    def _routings(
        self, request: Request, solution: Solution, statuses: list[str], iterations: np.ndarray
    ) -> Iterator[Routing]:
        settings, tunnels, links = self.settings, self.tunnels, len(self.capacities)
        matrices, count = without_diagonal(request.matrices), len(request.matrices)
        capacities: Any = [self.capacities] * count
        routable, scales = [self._routable] * count, np.ones(count)
        if request.capacities is not None:
            capacities, routable = request.capacities, list(map(self._served, request.capacities))
        if settings.objective.may_drop_demand:
            # A problem knows only the demand that has a tunnel; the rest is unsatisfied.
            totals, served = matrices.sum((1, 2)), matrices.sum((1, 2), where=np.array(routable))
            np.divide(served, totals, scales, where=totals > 0)
        shares, loads, values, prices, bounds = map(np.asarray, solution)
        proven = self.prover(
            request._replace(matrices=matrices), Solution(shares, loads, values, prices, bounds)
        )

        def proof(index: int) -> Proof:
            prices, bound = np.asarray(proven().prices), np.asarray(proven().bound)
            return Proof(prices[index, :links], float(abs(bound[index]) * scales[index]))

        yield from map(
            self._routing,
            capacities,
            matrices,
            routable,
            itertools.repeat(tunnels),
            shares.swapaxes(1, 2)[:, : tunnels.num_pairs, : tunnels.k],
            loads[:, :links],
            (abs(values[:count]) * scales).tolist(),
            statuses,
            np.broadcast_to(iterations, request.size).tolist(),
            (functools.partial(proof, index) for index in range(count)),
        )

    def _batch(self, request: Request) -> Batch:
        (matrices, size, *_), packed = request, self.packed
        past = wanted = capacities = None
        if request.before is not None and self.settings.model is not None:
            series = _filled(packed.demands(matrices), size)
            series = np.concatenate([packed.demands(request.before), series])
            times = range(len(request.before), len(series))
            past = series[windows(times, self.settings.model.memory)]
        if request.capacities is not None:
            capacities = _filled(packed.links(request.capacities), size)
        if on_cpu():
            demands = _filled(packed.demands(matrices), size)
            wanted = np.arange(size) < len(matrices) if size > 1 else None
        else:
            demands = _pair_demands(_filled(np.asarray(matrices, float), size), packed.places)
        mesh = self._mesh if size > 1 else None
        return Batch(self._problem, demands, past, wanted, capacities, mesh)

    @functools.cached_property
    def _routable(self) -> np.ndarray:
        return self._served(self.capacities)

    def _served(self, capacities: np.ndarray) -> np.ndarray:
        """[nodes, nodes] Whether the pair has a live tunnel."""
        if capacities.all():
            return self.tunnels.connects
        live = self._problem.live
        if capacities is not self.capacities:
            with jax.enable_x64():
                *_, live = _under(self.packed.table, self.packed.links(capacities))
        return np.append(np.asarray(live).any(0), False)[self.tunnels.rows]

    def _padded(self, plan: Carried) -> tuple[np.ndarray, np.ndarray]:
        """Its [K, P] shares and [P] totals."""
        sizes = self.packed.sizes
        return sizes.slots(plan.splits), padded_to(plan.totals, sizes.pairs)

    def _for_each(self, batch: Batch, splits: np.ndarray) -> np.ndarray:
        """[pairs, k] -> [batch, K, P]"""
        return np.repeat(self.packed.sizes.slots(splits)[None], len(batch.demands), axis=0)


def without_diagonal(stack: np.ndarray) -> np.ndarray:
    matrices = stack.astype(float)
    np.einsum("tii->ti", matrices)[:] = 0
    return matrices


def _filled(rows: np.ndarray, size: int) -> np.ndarray:
    """A short batch is filled up with empty matrices, which need no iterations."""
    return rows if len(rows) == size else padded_to(rows.T, size).T


@cached_jit()
def _pair_demands(matrices: jax.Array, places: jax.Array) -> jax.Array:
    return jax.vmap(lambda matrix: take(matrix.ravel(), places))(matrices)


@cached_jit()
def _under(table: Table, capacities: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The rest of a `Problem` with no demand. Returning its table too would copy that."""
    problem = Problem.create(table, capacities, jnp.zeros(table.shape[1]))
    return problem.capacities, problem.demands, problem.live
