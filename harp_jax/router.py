"""The library's front door: matrices in, routings out."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from harp_jax import methods, options
from harp_jax.checkpoint import load_model
from harp_jax.errors import InputError
from harp_jax.files import PathLike
from harp_jax.models.inference import TrainedHarp
from harp_jax.network import Network
from harp_jax.objectives import BY_NAME
from harp_jax.problem import link_values
from harp_jax.routing import Routing, Routings
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.table import Table, build_table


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
        self.network, self.tunnels, self.method, self.objective = (
            network,
            tunnels,
            method,
            objective,
        )
        short = method == "auto" and prefer == "short"
        self._settings = methods.Settings(
            network,
            method,
            BY_NAME[objective],
            gap,
            max_iterations,
            time_limit or math.inf,
            link_values(network.link_lengths(tunnels.metric)) if short else None,
            self._load(checkpoint),
        )
        self._prepared: methods.Method | None = None

    def route(
        self,
        demands: ArrayLike,
        *,
        capacities: ArrayLike | None = None,
        start: Routing | None = None,
    ) -> Any:
        """Routes a [nodes, nodes] matrix, or a [time, nodes, nodes] stack in batches.

        Args:
            demands: In the unit of the capacities. The diagonal is ignored.
            capacities: [links] In place of the network's own; 0 means down.
            start: A routing over the same tunnels, such as the last interval's, for `auto` and
                `pdhg` to start from.

        Returns:
            A `Routing`, or for a stack `Routings`.
        """
        demands = self.network.checked_demands(demands)
        stack = demands.reshape(-1, *demands.shape[-2:])
        routings = Routings(self._route(stack, capacities, start))
        return routings if demands.ndim == 3 else routings[0]

    def route_each(
        self, series: ArrayLike, *, capacities: ArrayLike | None = None
    ) -> Iterator[Routing]:
        """Like `route` on a stack, but holds only one batch in memory."""
        return self._route(self.network.checked_series(series), capacities, None)

    def _route(
        self, stack: np.ndarray, capacities: ArrayLike | None, start: Routing | None
    ) -> Iterator[Routing]:
        method = self._prepare(self.network.checked_capacities(capacities))
        size = method.batch_size if len(stack) > 1 else 1
        for first in range(0, len(stack), size):
            matrices = stack[first : first + size].astype(float)
            np.einsum("tii->ti", matrices)[:] = 0
            yield from method.route(matrices, size, start)

    def _prepare(self, capacities: np.ndarray) -> methods.Method:
        prepared = self._prepared
        if prepared is None or not np.array_equal(prepared.capacities, capacities):
            capacities = capacities.astype(float)
            capacities.flags.writeable = False  # Every routing shares this copy.
            if self.method == "ecmp":
                prepared = methods.prepare_ecmp(self._settings, capacities, self.tunnels.metric)
            else:
                kind = methods.OVER_TUNNELS[self.method]
                prepared = kind(self._settings, capacities, self.tunnels, self._table)
            self._prepared = prepared
        return prepared

    def _load(self, checkpoint: PathLike | None) -> TrainedHarp | None:
        if checkpoint is None:
            if self.method == "harp":
                raise InputError("method 'harp' needs a checkpoint; make one with `harp train`")
            return None
        if self.method not in ("harp", "auto", "pdhg"):
            raise InputError(f"method '{self.method}' uses no checkpoint; leave one of them out")
        config, params = load_model(checkpoint)
        if config.objective != self.objective:
            raise InputError(
                f"{checkpoint}: the model was trained for {config.objective}; "
                f"choose that objective, or train one for {self.objective}"
            )
        return TrainedHarp(config, params, self.tunnels)

    @functools.cached_property
    def _table(self) -> Table:
        return build_table(self.tunnels)
