"""The library's front door: matrices in, routings out."""

import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from harp_jax import methods, options
from harp_jax.batching import Method, Request, Settings
from harp_jax.checkpoint import load_model, packaged
from harp_jax.errors import InputError
from harp_jax.files import PathLike, naming
from harp_jax.models.base import ModelConfig
from harp_jax.models.inference import TrainedModel
from harp_jax.models.registry import method_names
from harp_jax.network import Network
from harp_jax.objectives import BY_NAME
from harp_jax.plans import Carried, Plan, onto_network, onto_tunnels
from harp_jax.routing import Routing, Routings
from harp_jax.solvers.slots import with_slots
from harp_jax.tunnels.packing import Packed, on_devices
from harp_jax.tunnels.paths import Tunnels

# With fewer tunnel slots, the model takes longer than the iterations that it saves.
_LEAST_FOR_HEAD_START = 50_000


class Router:
    """Routes matrices over fixed tunnels. The first call compiles; later ones reuse that.

    Args:
        network: The network.
        tunnels: Its tunnels, perhaps from `pack`. `ecmp` takes only their metric.
        method: `auto`, `pdhg`, `scs`, `highs`, `ecmp`, or a model: `harp`, `flowattune`, `teal`,
            `dote` or one of your own. By default `auto`, or with a checkpoint its model.
        objective: `mlu` or `max_flow`.
        gap: The proven distance from the optimum at which `auto` and `pdhg` stop.
        prefer: How `auto` chooses among routings within the gap: `short` or `none`.
        checkpoint: A training workdir, in place of the packaged weights. `auto` and `pdhg` start
            from its model's answer.
        slots: Gives each pair integer weights that sum to this, as routers need them.
        max_iterations: After this many, `auto` and `pdhg` return their best answer so far.
        time_limit: Likewise, in seconds for each matrix, compilation included.
        forecasts: Whether the matrices are forecasts. `auto` then returns the model's answer, as
            the exact optimum of a forecast does worse on what really comes.
        head_start: Whether `auto` starts from the packaged model. By default it does where that
            saves time once it has been compiled: with `prefer="none"`, from 50,000 tunnels on.
        shard: Whether this machine's devices share out the pairs of each matrix. By default they do
            if one device is too small, and otherwise share out the matrices of a stack.
    """

    def __init__(
        self,
        network: Network,
        tunnels: Tunnels | Packed,
        method: str | None = None,
        objective: str = "mlu",
        gap: float = 1e-3,
        prefer: str = "short",
        checkpoint: PathLike | None = None,
        slots: int | None = None,
        *,
        max_iterations: int = options.MAX_ITERATIONS,
        time_limit: float | None = None,
        forecasts: bool = False,
        head_start: bool | None = None,
        shard: bool | None = None,
    ) -> None:
        self._given = tunnels
        tunnels = tunnels.tunnels if isinstance(tunnels, Packed) else tunnels
        options.check_choice("method", method or "auto", method_names())
        options.check_choice("preference", prefer, options.PREFERENCES)
        options.check_objective(objective, network.capacity_origin)
        options.check_limits(gap, max_iterations, time_limit, slots)
        if slots and method == "ecmp":
            raise InputError("ecmp splits equally, and takes no weights; leave slots out")
        if (tunnels.network.nodes, tunnels.network.links) != (network.nodes, network.links):
            raise InputError("the tunnels belong to another network; find them on this one")
        self.network, self.tunnels, self.objective = network, tunnels, objective
        self._slots, self._shard = slots, shard
        self._plan: Carried | None = None
        saved = None if checkpoint is None else self._load(checkpoint, method)
        self.method = method = method or (saved[0].name if saved else "auto")
        unrefined = method not in options.SOLVERS or (forecasts and method == "auto")
        self._kind = methods.Model if unrefined else methods.SOLVERS.get(method)
        short = method == "auto" and prefer == "short"
        if head_start is None:
            # The model spreads traffic over long tunnels too, and undoing that costs what it saved.
            head_start = not short and tunnels.hops.size >= _LEAST_FOR_HEAD_START
        if saved is None and (unrefined or (method == "auto" and head_start)):
            if method not in ("harp", "auto"):
                raise InputError(
                    f"method '{method}' has no packaged weights; "
                    f"run `harp train --model={method}`, and give its workdir as --checkpoint"
                )
            saved = load_model(packaged(objective))
        self._saved = saved
        self.memory = saved[0].memory if saved else 0
        self._settings = Settings(
            network,
            method,
            BY_NAME[objective],
            gap,
            max_iterations,
            time_limit or math.inf,
            network.link_lengths(tunnels.metric) if short else None,
            TrainedModel(*saved, tunnels, self.packed.sizes) if saved else None,
        )
        self._prepared: Method | None = None

    @classmethod
    def fixed(cls, network: Network, routing: Routing | Plan, objective: str = "mlu") -> Self:
        """A router that keeps to a routing's paths and shares, whatever the matrix.

        The shares of paths that are down or gone go to the pair's others, in proportion.
        """
        plan = onto_network(routing, network)
        router = cls(network, plan.tunnels, "pdhg", objective)
        totals = plan.totals if objective == "max_flow" else np.ones_like(plan.totals)
        router._plan, router.method = plan._replace(totals=totals), "routing"
        router._settings = router._settings._replace(method=router.method)
        return router

    def over(self, packed: Packed) -> Self:
        """A router with the same settings, and other tunnels on the same network."""
        other, saved, packed = copy.copy(self), self._saved, on_devices(packed, self._shard)
        other.tunnels, other.packed, other._prepared = packed.tunnels, packed, None
        if saved:
            model = TrainedModel(*saved, packed.tunnels, packed.sizes)
            other._settings = self._settings._replace(model=model)
        return other

    def batch_size(self, capacities: ArrayLike | None = None) -> int:
        """How many matrices of a stack are routed together."""
        return self._prepare(self.network.checked_capacities(capacities)).batch_size

    def route(
        self,
        demands: ArrayLike,
        *,
        capacities: ArrayLike | None = None,
        start: Routing | None = None,
        previous: Routing | Plan | None = None,
        history: ArrayLike | None = None,
    ) -> Any:
        """Routes a [nodes, nodes] matrix, or a [time, nodes, nodes] stack in batches.

        Args:
            demands: In the unit of the capacities. The diagonal is ignored.
            capacities: [links] In place of the network's own; 0 means down. For a stack, perhaps
                [time, links].
            start: A routing over the same tunnels, such as the last interval's, for `auto` and
                `pdhg` to start from.
            previous: An earlier routing, whose tunnels may differ. `auto` moves the least traffic
                off it that the gap allows, and every method reports how much it has `moved`.
            history: [time, nodes, nodes] The matrices just before `demands`, oldest first. DOTE
                sets its shares by the last `memory` of them, and other methods ignore them.

        Returns:
            A `Routing`, or for a stack `Routings`.
        """
        demands = self.network.checked_demands(demands)
        stack = demands.reshape(-1, *demands.shape[-2:])
        batches = self._batches(stack, capacities, history, start, previous)
        # A device works on each batch while the routings of the one before are put together.
        started = itertools.pairwise(itertools.chain(batches, [()]))
        routings = Routings(itertools.chain.from_iterable(batch for batch, _ in started))
        return routings if demands.ndim == 3 else routings[0]

    def route_each(
        self,
        series: ArrayLike,
        *,
        capacities: ArrayLike | None = None,
        start: Routing | None = None,
        history: ArrayLike | None = None,
    ) -> Iterator[Routing]:
        """Like `route` on a stack, but holds only one batch in memory."""
        batches = self._batches(self.network.checked_series(series), capacities, history, start)
        return itertools.chain.from_iterable(batches)

    def replay(self, routing: Routing, demands: ArrayLike) -> Routing:
        """What one of this router's routings does to another matrix, such as the one forecast.

        Under `max_flow`, a tunnel that then crosses an overloaded link is cut until it fits.
        """
        if self._kind is None:  # ECMP's shares never depended on the matrix.
            return self.route(demands, capacities=routing.capacities)
        if routing.tunnels is not self.tunnels or routing.splits is None:
            raise InputError("the routing has other tunnels; give one of this router's")
        plan = onto_network(routing, self.network)
        method = methods.FixedShares(self._settings, routing.capacities, self.packed, plan)
        matrix, *others = self.network.checked_series(demands)
        if others:
            raise InputError(f"{1 + len(others)} matrices; replay one at a time")
        return next(method.route(Request(matrix[None])))

    def _batches(
        self,
        stack: np.ndarray,
        capacities: ArrayLike | None,
        history: ArrayLike | None,
        start: Routing | None = None,
        previous: Routing | Plan | None = None,
    ) -> Iterator[Iterable[Routing]]:
        varying = self._varying(capacities, len(stack))
        fixed = self.network.checked_capacities(capacities if varying is None else None)
        before = self._recent(history) if self.memory else None
        carried = None if previous is None else onto_tunnels(previous, self.tunnels)
        # Models, LPs and ECMP prepare for each set of capacities. PDHG can batch over them.
        together = varying is None or (
            self._kind is methods.Refined and not self._saved and previous is None
        )
        size = self.batch_size(fixed) if together and len(stack) > 1 else 1
        for first in range(0, len(stack), size):
            matrices = stack[first : first + size]
            own = None if varying is None else varying[first : first + size]
            if own is not None and size == 1:
                fixed, own = own[0], None
            request = Request(matrices, size, start, before, carried, own)
            routings = self._prepare(fixed).route(request)
            if self._slots or previous is not None:
                routings = (self._finished(routing, previous, carried) for routing in routings)
            yield routings
            if before is not None:
                before = np.concatenate([before, matrices])[-self.memory :]

    def _finished(
        self, routing: Routing, previous: Routing | Plan | None, carried: Carried | None
    ) -> Routing:
        if self._slots:
            routing = with_slots(routing, self._slots, self._settings.gap)
        if previous is None or carried is None or routing.tunnels is None or routing.splits is None:
            return routing
        if routing.tunnels is not carried.tunnels:  # ECMP has its own.
            carried = onto_tunnels(previous, routing.tunnels)
        return dataclasses.replace(routing, moved=carried.moved(routing.splits, routing.demands))

    def _varying(self, capacities: ArrayLike | None, count: int) -> np.ndarray | None:
        """[time, links] If each matrix has its own."""
        if capacities is None or np.ndim(capacities) != 2:
            return None
        if len(rows := np.asarray(capacities)) != count:
            raise InputError(f"{len(rows)} rows of capacities for {count} matrices; give one each")
        return np.array([self.network.checked_capacities(row) for row in rows])

    def _recent(self, history: ArrayLike | None) -> np.ndarray:
        if history is None or not np.size(history):
            raise InputError(
                f"this model routes from the {self.memory} matrices before, and has none; "
                "give `history`, or a later --snapshot of a series"
            )
        history = np.asarray(history)
        return self.network.checked_series(
            history[-self.memory :] if history.ndim == 3 else history
        )

    def _prepare(self, capacities: np.ndarray) -> Method:
        prepared = self._prepared
        if prepared is None or not np.array_equal(prepared.capacities, capacities):
            capacities = capacities.astype(float)
            capacities.flags.writeable = False  # Every routing shares this copy.
            if self._plan is not None:
                prepared = methods.FixedShares(self._settings, capacities, self.packed, self._plan)
            elif self._kind is None:
                prepared = methods.prepare_ecmp(self._settings, capacities, self.tunnels.metric)
            else:
                prepared = self._kind(self._settings, capacities, self.packed)
            self._prepared = prepared
        return prepared

    def _load(self, checkpoint: PathLike, method: str | None) -> tuple[ModelConfig, Any]:
        if method in options.SOLVERS and method not in options.REFINERS:
            raise InputError(f"method '{method}' uses no checkpoint; leave one of them out")
        config, params = load_model(checkpoint, self.objective)
        with naming(checkpoint):
            if method not in (None, config.name, *options.REFINERS):
                raise InputError(f"it holds a {config.name} model, not {method}; give that method")
            return config.fitted_to(self.tunnels), params

    @functools.cached_property
    def packed(self) -> Packed:
        """The tunnels with their table, which other routers can share."""
        return on_devices(self._given, self._shard)
