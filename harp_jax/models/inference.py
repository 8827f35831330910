"""A trained model on one set of tunnels."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from harp_jax.compilation import cached_jit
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
        self.memory = config.memory
        self._layout = config.layout(tunnels, sizes)
        self._encoded: tuple[Problem, Any] | None = None

    def solve(self, batch: Batch) -> Solution:
        """The model's own answer, checked exactly, with no prices."""
        return _solve(self._config, self._params, self._encoding(batch.network), batch)

    def guess(self, batch: Batch) -> Guess:
        """Shares and prices for PDHG to start from."""
        shares, prices = _guess(self._config, self._params, self._encoding(batch.network), batch)
        return (shares, batch.no_prices) if prices is None else NearOptimum(shares, prices)

    def _encoding(self, network: Problem) -> Any:
        if not self._config.encodes:
            return self._config.encode(self._params, self._layout, network)
        encoded = self._encoded
        if encoded is None or encoded[0] is not network:
            self._encoded = encoded = None  # Two encodings of a large network may not fit.
            encoding = _encode(self._config, self._params, self._layout, network)
            self._encoded = encoded = network, encoding
        return encoded[1]


@cached_jit(static=1)
def _encode(config: ModelConfig, params: Any, layout: Any, network: Problem) -> Any:
    return config.encode(params, layout, network)


@cached_jit(static=1)
def _solve(config: ModelConfig, params: Any, encoding: Any, batch: Batch) -> Solution:
    def one(problem: Problem) -> Solution:
        shares = config.solve(params, encoding, problem).shares
        return assess_one(BY_NAME[config.objective], problem, shares)

    return _for_each(one, batch)


@cached_jit(static=1)
def _guess(config: ModelConfig, params: Any, encoding: Any, batch: Batch) -> Output:
    return _for_each(functools.partial(config.solve, params, encoding), batch)


def _for_each(function: Callable[[Problem], Any], batch: Batch) -> Any:
    def one(problem: Problem, wanted: jax.Array | None) -> Any:
        if wanted is None:
            return function(problem)
        traced_once = jax.jit(function)
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(traced_once, problem))
        return jax.lax.cond(wanted, traced_once, lambda _: zeros, problem)

    return batch.map(one, batch.wanted)
