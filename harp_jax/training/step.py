"""One optimizer update, with the batch spread over devices by `pmap`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from harp_jax.compilation import COMPILER_OPTIONS, batch_size, on_cpu, outer_jit
from harp_jax.datasets.source import Examples
from harp_jax.models.base import ModelConfig
from harp_jax.problem import Problem
from harp_jax.tunnels.packing import Packed

_AXIS = "devices"


class TrainState(NamedTuple):
    params: Any
    optimizer: optax.OptState


class Trainer:
    """Updates and scores a model on examples from one bucket of networks."""

    def __init__(
        self,
        config: ModelConfig,
        optimizer: optax.GradientTransformation,
        bucket: Sequence[Packed],
        devices: Sequence[Any] | None = None,
    ) -> None:
        self._config, self._optimizer = config, optimizer
        self._devices = devices or jax.local_devices()
        self._together = 1 if on_cpu() else max(batch_size(bucket[0].table.hops.size) // 4, 1)
        mesh = jax.sharding.Mesh(np.array(self._devices), (_AXIS,))
        self._everywhere = jax.NamedSharding(mesh, jax.P())
        networks = [(x.table, config.layout(x.tunnels, x.sizes)) for x in bucket]
        stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *networks)
        self._networks = jax.device_put(stacked, self._everywhere)
        self._compiled: Callable[..., TrainState] | None = None

    def update(self, state: TrainState, examples: Examples) -> TrainState:
        """Takes one step. Every call needs examples of the same shape, and the first compiles."""
        state = jax.device_put(state, self._everywhere)
        size = np.float32(np.prod(examples.seen.shape[:2]))
        arguments = (
            state,
            self._networks,
            size,
            _spread(examples, len(self._devices), self._together),
        )
        if self._compiled is None:
            mapped = jax.pmap(
                self._update,
                _AXIS,
                in_axes=(None, None, None, 0),
                out_axes=None,
                devices=self._devices,
            )
            self._compiled = mapped.lower(*arguments).compile(COMPILER_OPTIONS)
        return self._compiled(*arguments)

    def scores(self, params: Any, examples: Examples) -> np.ndarray:
        """[networks, matrices] The objective's loss on each."""
        params = jax.device_put(params, self._everywhere)
        return np.asarray(_scores(self._config, self._together, params, self._networks, examples))

    def _update(
        self, state: TrainState, networks: Any, size: jax.Array, examples: Examples
    ) -> TrainState:
        of_network = functools.partial(_gradient, self._config, state.params, networks)
        total = jax.lax.psum(_summed(of_network, examples), _AXIS)
        gradient = jax.tree.map(lambda x: x / size, total)
        updates, optimizer_state = self._optimizer.update(gradient, state.optimizer, state.params)
        return TrainState(optax.apply_updates(state.params, updates), optimizer_state)


def _spread(examples: Examples, devices: int, together: int) -> Examples:
    """Turns the axes of networks and of matrices into [chunks, chunk], after one of devices.

    Devices share out the networks, or if there is only one, its matrices. Empty matrices fill
    them evenly, and add nothing to the gradient.
    """

    def chunked(x: np.ndarray, axis: int, parts: int) -> np.ndarray:
        each = -(-x.shape[axis] // parts)
        shape = parts, -(-each // min(each, together)), min(each, together)
        padding = [(0, 0)] * x.ndim
        padding[axis] = 0, int(np.prod(shape)) - x.shape[axis]
        return np.pad(x, padding).reshape(*x.shape[:axis], *shape, *x.shape[axis + 1 :])

    networks, demands = examples[:2], examples[2:]
    if len(examples.members) > 1:
        demands = jax.tree.map(lambda x: chunked(x, 1, 1)[:, 0], demands)
        return jax.tree.map(lambda x: chunked(x, 0, devices), Examples(*networks, *demands))
    networks = jax.tree.map(lambda x: np.stack([x[None]] * devices), networks)
    demands = jax.tree.map(lambda x: chunked(x[0], 0, devices)[:, None, None], demands)
    return Examples(*networks, *demands)


def _summed(function: Callable[[Any], Any], items: Any) -> Any:
    """Over [chunks, chunk, ...] items, a chunk at a time, so that memory does not grow."""

    def of_chunk(chunk: Any) -> Any:
        if len(jax.tree.leaves(chunk)[0]) == 1:
            return function(_at(chunk, 0))
        return jax.tree.map(lambda x: x.sum(0), jax.vmap(function)(chunk))

    first = _at(items, 0)
    if len(jax.tree.leaves(items)[0]) == 1:
        return of_chunk(first)
    traced_once = jax.jit(of_chunk)
    zeros = optax.tree.zeros_like(jax.eval_shape(traced_once, first))
    return jax.lax.scan(
        lambda total, x: (optax.tree.add(total, traced_once(x)), None), zeros, items
    )[0]


def _gradient(config: ModelConfig, params: Any, networks: Any, example: Examples) -> Any:
    """Sums over the matrices of one network, which share its encoding."""
    layout, network = _network(networks, example)
    learned, pull_back, fixed = jax.vjp(
        lambda params: config.encode(params, layout, network), params, has_aux=True
    )

    def of_matrix(demands: Any) -> Any:
        def loss(params: Any, learned: Any) -> jax.Array:
            return config.loss(params, (learned, fixed), *_problems(network, demands))

        gradient = jax.grad(loss, (0, 1))(params, learned)
        if config.gradient_limit is None:
            return gradient
        excess = jnp.maximum(optax.tree.norm(gradient) / config.gradient_limit, 1)
        counts = jnp.isfinite(excess) & demands[0].any()
        return jax.tree.map(lambda x: jnp.where(counts, x / excess, 0), gradient)

    direct, through_encoding = _summed(of_matrix, (example.seen, example.actual))
    return optax.tree.add(direct, pull_back(through_encoding)[0])


@functools.partial(outer_jit, static_argnums=(0, 1))
def _scores(
    config: ModelConfig, together: int, params: Any, networks: Any, examples: Examples
) -> jax.Array:
    def of_network(example: Examples) -> jax.Array:
        layout, network = _network(networks, example)
        encoding = config.encode(params, layout, network)
        return jax.lax.map(
            lambda demands: config.score(params, encoding, *_problems(network, demands)),
            (example.seen, example.actual),
            batch_size=together if together > 1 else None,
        )

    return jax.lax.map(of_network, examples)


def _network(networks: Any, example: Examples) -> tuple[Any, Problem]:
    table, layout = _at(networks, example.members)
    return layout, Problem.create(table, example.capacities, jnp.zeros(table.shape[1], jnp.float32))


def _problems(network: Problem, demands: Any) -> tuple[Problem, Problem | None]:
    seen, actual = demands
    return network.with_demands(seen), None if actual is None else network.with_demands(actual)


def _at(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda x: x[index], tree)
