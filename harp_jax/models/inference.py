"""A trained HARP on one set of tunnels."""

import functools
from typing import Any

import jax

from harp_jax.compilation import map_batch, outer_jit
from harp_jax.models.harp import (
    Encoding,
    Harp,
    HarpConfig,
    Layout,
    build_layout,
    model_capacities,
    model_problem,
)
from harp_jax.objectives import BY_NAME
from harp_jax.problem import Problem
from harp_jax.solution import Batch, Solution, assess_one
from harp_jax.tunnels.paths import Tunnels


class TrainedHarp:
    """Keeps the encoding of the last network that it saw."""

    def __init__(self, config: HarpConfig, params: Any, tunnels: Tunnels) -> None:
        self._config, self._params = config, jax.device_put(params)
        self._layout = build_layout(tunnels)
        self._encoded: tuple[Problem, Encoding] | None = None

    def solve(self, batch: Batch) -> Solution:
        """The model's own answer, with no prices. Call it under `jax.enable_x64`."""
        network = batch.network
        encoded = self._encoded
        if encoded is None or encoded[0] is not network:
            self._encoded = encoded = None  # Two encodings of a large network may not fit.
            encoding = _encode(self._config, self._params, self._layout, network)
            self._encoded = encoded = network, encoding
        return _solve(self._config, self._params, encoded[1], batch)


def encode(config: HarpConfig, params: Any, layout: Layout, network: Problem) -> Any:
    """`Harp.encode` for capacities in any unit."""
    capacities = model_capacities(network.capacities)
    return Harp(config).apply(params, layout, capacities, method=Harp.encode)


def split(config: HarpConfig, params: Any, encoding: Encoding, problem: Problem) -> Any:
    """`Harp.split` for a problem in any unit."""
    problem = model_problem(BY_NAME[config.objective], problem)
    return Harp(config).apply(params, encoding, problem, method=Harp.split)


_encode = outer_jit(encode, static_argnums=0)


@functools.partial(outer_jit, static_argnums=0)
def _solve(config: HarpConfig, params: Any, encoding: Encoding, batch: Batch) -> Solution:
    def one(demands: jax.Array) -> Solution:
        problem = batch.network.with_demands(demands)
        shares = split(config, params, encoding, problem)
        return assess_one(BY_NAME[config.objective], problem, shares)

    return map_batch(one, batch.demands)
