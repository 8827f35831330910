"""A trained model on one set of tunnels."""

import functools
from typing import Any

import jax

from harp_jax.compilation import map_batch, outer_jit
from harp_jax.models.base import ModelConfig, Output
from harp_jax.objectives import BY_NAME
from harp_jax.problem import Problem
from harp_jax.solution import Batch, Solution, assess_one
from harp_jax.solvers.driver import Guess, NearOptimum
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.table import Sizes


class TrainedModel:
    """Keeps the encoding of the last network that it saw. Call it under `jax.enable_x64`."""

    def __init__(self, config: ModelConfig, params: Any, tunnels: Tunnels, sizes: Sizes) -> None:
        self._config, self._params = config, jax.device_put(params)
        self._layout = config.layout(tunnels, sizes)
        self._encoded: tuple[Problem, Any] | None = None

    def solve(self, batch: Batch) -> Solution:
        """The model's own answer, checked exactly, with no prices."""
        return _solve(self._config, self._params, self._encoding(batch.network), batch)

    def guess(self, batch: Batch) -> Guess:
        """Shares and prices for PDHG to start from."""
        output = _guess(self._config, self._params, self._encoding(batch.network), batch)
        return NearOptimum(*output) if self._config.sets_prices else output

    def _encoding(self, network: Problem) -> Any:
        if not self._config.encodes:
            return self._config.encode(self._params, self._layout, network)
        encoded = self._encoded
        if encoded is None or encoded[0] is not network:
            self._encoded = encoded = None  # Two encodings of a large network may not fit.
            encoding = _encode(self._config, self._params, self._layout, network)
            self._encoded = encoded = network, encoding
        return encoded[1]


@functools.partial(outer_jit, static_argnums=0)
def _encode(config: ModelConfig, params: Any, layout: Any, network: Problem) -> Any:
    return config.encode(params, layout, network)


@functools.partial(outer_jit, static_argnums=0)
def _solve(config: ModelConfig, params: Any, encoding: Any, batch: Batch) -> Solution:
    def one(demands: jax.Array) -> Solution:
        problem = batch.network.with_demands(demands)
        shares = config.solve(params, encoding, problem).shares
        return assess_one(BY_NAME[config.objective], problem, shares)

    return map_batch(one, batch.demands)


@functools.partial(outer_jit, static_argnums=0)
def _guess(config: ModelConfig, params: Any, encoding: Any, batch: Batch) -> Output:
    return map_batch(
        lambda demands: config.solve(params, encoding, batch.network.with_demands(demands)),
        batch.demands,
    )
