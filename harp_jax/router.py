"""Composes a method and its proof into a `Routing`."""

import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from harp_jax import options
from harp_jax.checkpoint import load_model
from harp_jax.compilation import batch_size, outer_jit
from harp_jax.errors import InputError
from harp_jax.files import PathLike
from harp_jax.models.inference import TrainedHarp
from harp_jax.network import Network
from harp_jax.objectives import BY_NAME
from harp_jax.problem import Problem, link_values, pair_demands
from harp_jax.routing import Proof, Routing, Routings
from harp_jax.solvers import ecmp, lp
from harp_jax.solvers.auto import Guess, solve_auto
from harp_jax.solvers.driver import Batch, Budget, Solution, assess, prove
from harp_jax.solvers.pdhg import Goal
from harp_jax.solvers.programs import TASKS
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.table import Table, build_table, padded_to

_create_problem = outer_jit(Problem.create)


class _Setting(NamedTuple):
    """All that depends on capacities but not on demands."""

    capacities: np.ndarray
    routable: np.ndarray  # [nodes, nodes]
    tunnels: Tunnels
    problem: Problem
    ecmp_shares: np.ndarray | None = None  # [K, P]


class _Unlisted(NamedTuple):
    """ECMP with too many paths to list."""

    capacities: np.ndarray
    hops: ecmp.NextHops


class Router:
    """Routes matrices over fixed tunnels. The first call compiles; later ones reuse that.

    Args:
        network: The network.
        tunnels: Its tunnels. `ecmp` finds its own paths, and takes only their metric.
        method: `auto`, `pdhg`, `harp`, `scs`, `highs` or `ecmp`. By default `auto`, or with a
            checkpoint its model.
        objective: `mlu` or `max_flow`.
        gap: The proven distance from the optimum at which `auto` and `pdhg` stop.
        prefer: How `auto` chooses among routings within the gap: `short` or `none`.
        checkpoint: A training workdir. `auto` and `pdhg` start from its model's answer.
        max_iterations: After this many, `auto` and `pdhg` return their best answer so far.
        time_limit: Likewise, in seconds for each matrix, compilation included.
    """

    def __init__(
        self,
        network: Network,
        tunnels: Tunnels,
        method: str | None = None,
        objective: str = "mlu",
        gap: float = 1e-3,
        prefer: str = "short",
        checkpoint: PathLike | None = None,
        *,
        max_iterations: int = options.MAX_ITERATIONS,
        time_limit: float | None = None,
    ) -> None:
        method = method or ("auto" if checkpoint is None else "harp")
        options.check_choice("method", method, options.METHODS)
        options.check_choice("preference", prefer, options.PREFERENCES)
        options.check_objective(objective, network.capacity_origin)
        options.check_limits(gap, max_iterations, time_limit)
        if (tunnels.network.nodes, tunnels.network.links) != (network.nodes, network.links):
            raise InputError("the tunnels belong to another network; find them on this one")
        self.network, self.tunnels, self.method, self.gap = network, tunnels, method, gap
        self.objective, self._objective = objective, BY_NAME[objective]
        self._max_iterations, self._time_limit = max_iterations, time_limit or math.inf
        self._model = self._load(checkpoint)
        self._lengths = None
        if method == "auto" and prefer == "short":
            self._lengths = link_values(network.link_lengths(tunnels.metric))
        self._last_setting: _Setting | _Unlisted | None = None

    def route(
        self,
        demands: ArrayLike,
        *,
        capacities: ArrayLike | None = None,
        start: Routing | None = None,
    ) -> Routing | Routings:
        """Routes a [nodes, nodes] matrix, or a [time, nodes, nodes] stack in batches.

        Args:
            demands: In the unit of the capacities. The diagonal is ignored.
            capacities: [links] In place of the network's own; 0 means down.
            start: A routing over the same tunnels, such as the last interval's, for `auto` and
                `pdhg` to start from.
        """
        demands = self.network.checked_demands(demands)
        stack = demands.reshape(-1, *demands.shape[-2:])
        routings = Routings(self._route(stack, capacities, start))
        return routings if demands.ndim == 3 else routings[0]

    def route_each(
        self, series: ArrayLike, *, capacities: ArrayLike | None = None
    ) -> Iterator[Routing]:
        """Like `route` on a stack, but holds only one batch in memory."""
        series = self.network.checked_demands(series)
        return self._route(series.reshape(-1, *series.shape[-2:]), capacities, None)

    def _route(
        self, stack: np.ndarray, capacities: ArrayLike | None, start: Routing | None
    ) -> Iterator[Routing]:
        setting = self._setting(self.network.checked_capacities(capacities))
        size = 1
        if len(stack) > 1 and isinstance(setting, _Setting) and self.method not in ("scs", "highs"):
            size = batch_size(setting.problem.live.size)
        for first in range(0, len(stack), size):
            matrices = stack[first : first + size].astype(float)
            np.einsum("tii->ti", matrices)[:] = 0
            if isinstance(setting, _Unlisted):
                yield self._route_unlisted(setting, matrices[0])
            else:
                yield from self._route_batch(setting, matrices, size, start)

    def _load(self, checkpoint: PathLike | None) -> TrainedHarp | None:
        if checkpoint is None:
            if self.method == "harp":
                raise InputError("method 'harp' needs a checkpoint; make one with `harp train`")
            return None
        if self.method not in ("harp", "auto", "pdhg"):
            raise InputError(f"method '{self.method}' uses no checkpoint; leave one of them out")
        config, params = load_model(checkpoint)
        if config.objective != self._objective.name:
            raise InputError(
                f"{checkpoint}: the model was trained for {config.objective}; "
                f"choose that objective, or train one for {self._objective.name}"
            )
        return TrainedHarp(config, params, self.tunnels)

    @functools.cached_property
    def _table(self) -> Table:
        return build_table(self.tunnels)

    def _setting(self, capacities: np.ndarray) -> _Setting | _Unlisted:
        setting = self._last_setting
        if setting is None or not np.array_equal(setting.capacities, capacities):
            setting = self._last_setting = self._new_setting(capacities.copy())
        return setting

    def _new_setting(self, capacities: np.ndarray) -> _Setting | _Unlisted:
        capacities.flags.writeable = False  # Every routing shares it.
        tunnels, shares = self.tunnels, None
        if self.method == "ecmp":
            hops = ecmp.next_hops(self.network, capacities, tunnels.metric)
            listed = ecmp.list_paths(self.network, hops, tunnels.metric)
            if listed is None:
                return _Unlisted(capacities, hops)
            tunnels, table = listed[0], build_table(listed[0])
            shares = padded_to(listed[1].T, table.shape[1])
        else:
            table = self._table
        with jax.enable_x64():
            problem = _create_problem(table, link_values(capacities), np.zeros(table.shape[1]))
        routable = np.zeros((self.network.num_nodes,) * 2, bool)
        routable[tuple(tunnels.pairs.T)] = np.asarray(problem.live).any(0)[: tunnels.num_pairs]
        return _Setting(capacities, routable, tunnels, problem, shares)

    def _route_batch(
        self, setting: _Setting, matrices: np.ndarray, size: int, start: Routing | None
    ) -> Iterator[Routing]:
        tunnels, links, objective = setting.tunnels, self.network.num_links, self._objective
        # A short last batch is filled up with empty matrices, which need no iterations.
        demands = padded_to(pair_demands(tunnels, matrices).T, size).T
        budget = Budget(self._max_iterations, time.monotonic() + len(matrices) * self._time_limit)
        with jax.enable_x64():
            batch = Batch(setting.problem, jax.device_put(demands))
            solution = Solution(*map(np.asarray, self._solve(setting, batch, budget, start)))
        proven = self._proof(batch, solution)
        iterations = np.broadcast_to(budget.iterations, size)

        def proof(index: int, scale: float) -> Proof:
            prices, bound = np.asarray(proven().prices), np.asarray(proven().bound)
            return Proof(prices[index, :links], abs(float(bound[index])) * scale)

        for index, matrix in enumerate(matrices):
            scale = 1.0
            if objective.may_drop_demand and matrix.any():
                scale -= float(matrix[~setting.routable].sum() / matrix.sum())
            yield Routing(
                network=self.network,
                objective=objective.name,
                method=self.method,
                capacities=setting.capacities,
                demands=matrix,
                routable=setting.routable,
                tunnels=tunnels,
                splits=solution.shares[index].T[: tunnels.num_pairs],
                loads=solution.loads[index, :links],
                value=abs(float(solution.value[index])) * scale,
                status=self._status(solution, index, budget),
                iterations=int(iterations[index]),
                prove=functools.partial(proof, index, scale),
            )

    def _solve(
        self, setting: _Setting, batch: Batch, budget: Budget, start: Routing | None
    ) -> Solution:
        objective, size = self._objective, len(batch.demands)
        prices = np.zeros((size, len(batch.network.capacities)))
        shares: ArrayLike | None = None
        if start is not None and self.method in ("auto", "pdhg"):
            shares, prices = self._guess(start, batch)
        elif self._model is not None:
            shares = self._model.shares(batch.network, batch.demands)
        elif setting.ecmp_shares is not None:
            shares = np.repeat(setting.ecmp_shares[None], size, axis=0)
        elif self.method in ("scs", "highs"):
            demands = np.asarray(batch.demands)[0, : setting.tunnels.num_pairs]
            program = lp.build_program(setting.tunnels, objective, setting.capacities, demands)
            solved, priced = lp.solve_program(program, objective, self.method)
            shares = padded_to(solved.T[None], batch.demands.shape[1])
            prices = link_values(priced[None])
        guess: Guess = None if shares is None else (shares, prices)
        if self.method == "auto":
            return solve_auto(objective, batch, self.gap, budget, guess, self._lengths)
        if self.method == "pdhg":
            return prove(TASKS[objective], batch, Goal(self.gap), budget, guess)
        return assess(objective, batch, shares, prices)

    def _guess(self, start: Routing, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        shapes = np.shape(start.splits), start.loads.shape  # type: ignore[arg-type]
        if shapes != (self.tunnels.hops.shape, (self.network.num_links,)):
            raise InputError("the routing to start from has other tunnels; leave it out")
        size, pairs = batch.demands.shape
        shares = padded_to(np.transpose(start.splits), pairs)  # type: ignore[arg-type]
        return np.repeat(shares[None], size, 0), np.repeat(link_values(start.prices)[None], size, 0)

    def _proof(self, batch: Batch, solution: Solution) -> Callable[[], Solution]:
        """A method without prices of its own borrows PDHG's, which is worth it only if asked."""
        if self.method not in ("harp", "ecmp"):
            return lambda: solution
        kind, goal, limit = TASKS[self._objective], Goal(self.gap), self._max_iterations
        time_limit = len(batch.demands) * self._time_limit

        @functools.cache
        def proven() -> Solution:
            with jax.enable_x64():
                return prove(kind, batch, goal, Budget(limit, time.monotonic() + time_limit))

        return proven

    def _status(self, solution: Solution, index: int, budget: Budget) -> str:
        if self.method not in ("auto", "pdhg"):
            return "unrefined"
        if Goal(self.gap).reached(solution.value[index], solution.bound[index]):
            return "proven"
        return "time_limit" if budget.out_of_time else "iteration_limit"

    def _route_unlisted(self, setting: _Unlisted, matrix: np.ndarray) -> Routing:
        objective, capacities = self._objective, setting.capacities
        flow = ecmp.route_unlisted(self.network, setting.hops, objective, capacities, matrix)
        value, bound = (flow.loads / np.where(capacities > 0, capacities, 1)).max(), flow.bound
        if objective.may_drop_demand:
            total = matrix.sum()
            value, bound = (
                ((matrix * flow.admitted).sum() / total, bound / total) if total else (1, 1)
            )
        return Routing(
            network=self.network,
            objective=objective.name,
            method=self.method,
            capacities=capacities,
            demands=matrix,
            routable=flow.admitted > 0,
            tunnels=None,
            splits=None,
            loads=flow.loads,
            value=float(value),
            status="unrefined",
            iterations=0,
            prove=functools.partial(Proof, flow.prices, float(bound)),
        )
