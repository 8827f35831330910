"""One optimizer update, with the batch spread over devices by `pmap`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from harp_jax.backends import batch_size, on_cpu
from harp_jax.compilation import CachedJit, cached_jit
from harp_jax.datasets.source import Examples
from harp_jax.models.base import ModelConfig
from harp_jax.problem import Problem
from harp_jax.training.config import Optimizer
from harp_jax.tunnels.packing import Packed

_AXIS = "devices"


class TrainState(NamedTuple):
    params: Any
    optimizer: optax.OptState


class Measures(NamedTuple):
    """Of one step."""

    loss: jax.Array  # The mean over the batch.
    gradient_norm: jax.Array
    skipped: jax.Array  # Whether anything was not finite, so that the state stayed as it was.


class Trainer:
    """Updates and scores a model on examples from one bucket of networks.

    After `jax.distributed.initialize`, every process must give it the same examples. Each then
    works on its own part of them.
    """

    def __init__(
        self,
        config: ModelConfig,
        optimizer: Optimizer | optax.GradientTransformation,
        bucket: Sequence[Packed],
        devices: Sequence[Any] | None = None,
    ) -> None:
        self._config, self._devices = config, list(devices or jax.devices())
        self._is_local = np.array([x.process_index == jax.process_index() for x in self._devices])
        together = max(batch_size(bucket[0].table.hops.size) // (1 if on_cpu() else 4), 1)
        self._together = together if config.batches_well or not on_cpu() else 1
        mesh = jax.sharding.Mesh(np.array(self._devices)[self._is_local], (_AXIS,))
        self._everywhere = jax.NamedSharding(mesh, jax.P())
        networks = [(x.table, config.layout(x.tunnels, x.sizes)) for x in bucket]
        stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *networks)
        self._networks = jax.device_put(stacked, self._everywhere)
        self.step = _mapped_update(config, optimizer, self._devices)
        # `pmap` alone never frees what it compiles, and a search over some dozens of runs would
        # use up the process's memory maps. Across processes, no `jit` can hold it.
        settings = config, optimizer, tuple(device.id for device in self._devices)
        held = functools.partial(CachedJit(_update_on, static=3), *settings)
        self._step = held if self._is_local.all() else self.step
        self._latest: TrainState | None = None

    def update(self, state: TrainState, examples: Examples) -> tuple[TrainState, Measures]:
        """Takes one step. Every call needs examples of the same shape, and the first compiles."""
        self._latest, measures = self._step(*self.arguments(state, examples))
        return self._latest, measures

    def arguments(self, state: TrainState, examples: Examples) -> tuple[Any, ...]:
        """What `step` takes."""
        if examples.seeds is None:
            examples = examples._replace(seeds=np.zeros(examples.seen.shape[:2], np.uint32))
        if state is not self._latest:  # Placing it takes longer than a GPU's whole step.
            state = jax.device_put(state, self._everywhere)
        spread = _spread(examples, len(self._devices), self._together)
        size = np.float32(np.prod(examples.seen.shape[:2]))
        return state, self._networks, size, jax.tree.map(lambda x: x[self._is_local], spread)

    def scores(self, params: Any, examples: Examples) -> np.ndarray:
        """[networks, matrices] The objective's loss on each."""
        params = jax.device_put(params, self._everywhere)
        return np.asarray(_scores(self._config, self._together, params, self._networks, examples))


def _mapped_update(config: ModelConfig, optimizer: Any, devices: Sequence[Any]) -> Any:
    axes: Any = {"in_axes": (None, None, None, 0), "out_axes": None}
    return jax.pmap(functools.partial(_update, config, optimizer), _AXIS, devices=devices, **axes)


def _update_on(config: ModelConfig, optimizer: Any, ids: tuple[int, ...], *arguments: Any) -> Any:
    by_id = {device.id: device for device in jax.devices()}
    return _mapped_update(config, optimizer, [by_id[x] for x in ids])(*arguments)


def _update(
    config: ModelConfig,
    optimizer: Optimizer | optax.GradientTransformation,
    state: TrainState,
    networks: Any,
    size: jax.Array,
    examples: Examples,
) -> tuple[TrainState, Measures]:
    of_network = functools.partial(_gradient, config, state.params, networks)
    total = jax.lax.psum(_summed(functools.partial(_in_chunk, of_network), examples), _AXIS)
    gradient, loss = jax.tree.map(lambda x: x / size, total)
    with jax.default_matmul_precision("highest"):  # SOAP rotates tiny gradients beside large ones.
        updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.params)
    new = TrainState(optax.apply_updates(state.params, updates), optimizer_state)
    # A finite gradient can still overflow in the optimizer.
    finite = jnp.isfinite(jnp.concatenate([x.ravel() for x in _numbers((gradient, new))])).all()
    return optax.tree.where(finite, new, state), Measures(loss, optax.tree.norm(gradient), ~finite)


def _numbers(tree: Any) -> list[jax.Array]:
    return [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]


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


def _in_chunk(function: Callable[[Any], Any], chunk: Any) -> Any:
    """The sum over a chunk's items, which run together."""
    if len(jax.tree.leaves(chunk)[0]) == 1:
        return function(_at(chunk, 0))
    return jax.tree.map(lambda x: x.sum(0), jax.vmap(function)(chunk))


def _summed(of_chunk: Callable[[Any], Any], items: Any) -> Any:
    """Over [chunks, chunk, ...] items, a chunk at a time, so that memory does not grow."""
    first = _at(items, 0)
    if len(jax.tree.leaves(items)[0]) == 1:
        return of_chunk(first)
    traced_once = jax.jit(of_chunk)
    zeros = optax.tree.zeros_like(jax.eval_shape(traced_once, first))
    return jax.lax.scan(
        lambda total, x: (optax.tree.add(total, traced_once(x)), None), zeros, items
    )[0]


def _gradient(config: ModelConfig, params: Any, networks: Any, example: Examples) -> Any:
    """The gradient and the loss, summed over one network's matrices, which share its encoding."""
    layout, network = _network(networks, example)
    learned, pull_back, fixed = jax.vjp(
        lambda params: config.encode(params, layout, network), params, has_aux=True
    )

    def loss(weights: tuple[Any, Any], matrix: Examples) -> tuple[jax.Array, jax.Array]:
        problems, key = _problems(network, matrix), jax.random.key(matrix.seeds)
        value = config.loss(weights[0], (weights[1], fixed), *problems, key)
        return value, jnp.where(matrix.seen.any(), value, 0)

    def limited(matrix: Examples) -> Any:
        gradient, value = jax.grad(loss, has_aux=True)((params, learned), matrix)
        excess = jnp.maximum(optax.tree.norm(gradient) / config.recipe.gradient_limit, 1)
        counts = jnp.isfinite(excess) & matrix.seen.any()
        return jax.tree.map(lambda x: jnp.where(counts, x / excess, 0), gradient), value

    def of_chunk(chunk: Examples) -> Any:
        if config.recipe.gradient_limit is not None:
            return _in_chunk(limited, chunk)
        # The gradient of a sum needs no copy of the weights for each matrix.
        summed = jax.grad(lambda x: _in_chunk(functools.partial(loss, x), chunk), has_aux=True)
        return summed((params, learned))

    (direct, through_encoding), value = _summed(of_chunk, _matrices(example))
    return optax.tree.add(direct, pull_back(through_encoding)[0]), value


@cached_jit(static=2)
def _scores(
    config: ModelConfig, together: int, params: Any, networks: Any, examples: Examples
) -> jax.Array:
    def of_network(example: Examples) -> jax.Array:
        layout, network = _network(networks, example)
        encoding = config.encode(params, layout, network)
        return jax.lax.map(
            lambda matrix: config.score(params, encoding, *_problems(network, matrix)),
            _matrices(example),
            batch_size=together if together > 1 else None,
        )

    return jax.lax.map(of_network, examples)


def _network(networks: Any, example: Examples) -> tuple[Any, Problem]:
    table, layout = _at(networks, example.members)
    return layout, Problem.create(table, example.capacities, jnp.zeros(table.shape[1], jnp.float32))


def _matrices(example: Examples) -> Examples:
    return example._replace(members=None, capacities=None)


def _problems(network: Problem, matrix: Examples) -> tuple[Problem, Problem | None]:
    actual = None if matrix.actual is None else network.with_demands(matrix.actual)
    return network.with_demands(matrix.seen, matrix.past), actual


def _at(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda x: x[index], tree)
