"""One optimizer update, with the batch spread over devices by `pmap`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from harp_jax.compilation import COMPILER_OPTIONS, batch_size, on_cpu
from harp_jax.models.harp import Encoding, HarpConfig, Layout
from harp_jax.models.inference import encode, split
from harp_jax.objectives import BY_NAME
from harp_jax.problem import Problem
from harp_jax.tunnels.table import padded_to

_AXIS = "devices"


class TrainState(NamedTuple):
    params: Any
    optimizer: optax.OptState


def loss_and_gradient(
    config: HarpConfig, params: Any, layout: Layout, network: Problem, demands: jax.Array
) -> tuple[jax.Array, Any]:
    """Sums both over [chunks, matrices, P] demands, which share one encoding of the network.

    Each chunk is differentiated before the next begins, so memory does not grow with the batch.
    """

    def tokens_of(params: Any) -> tuple[jax.Array, Encoding]:
        encoding = encode(config, params, layout, network)
        return encoding.tokens, encoding

    tokens, pull_back, encoding = jax.vjp(tokens_of, params, has_aux=True)

    def loss(params: Any, tokens: jax.Array, demands: jax.Array) -> jax.Array:
        problem = network.with_demands(demands)
        shares = split(config, params, encoding.replace(tokens=tokens), problem)
        return BY_NAME[config.objective].loss(problem, shares)

    def chunk_loss(params: Any, tokens: jax.Array, chunk: jax.Array) -> jax.Array:
        if len(chunk) == 1:
            return loss(params, tokens, chunk[0])
        return jax.vmap(loss, (None, None, 0))(params, tokens, chunk).sum()

    def add(total: Any, chunk: jax.Array) -> tuple[Any, None]:
        part = jax.value_and_grad(chunk_loss, (0, 1))(params, tokens, chunk)
        return jax.tree.map(jnp.add, total, part), None

    zeros = jax.tree.map(jnp.zeros_like, (jnp.float32(0), (params, tokens)))
    (total, (direct, through_tokens)), _ = jax.lax.scan(add, zeros, demands)
    return total, jax.tree.map(jnp.add, direct, pull_back(through_tokens)[0])


def compile_step(
    config: HarpConfig,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    layout: Layout,
    network: Problem,
    size: int,
    devices: Sequence[Any] | None = None,
) -> Callable[[TrainState, np.ndarray], tuple[TrainState, jax.Array]]:
    """Returns a function from a state and [size, P] demands to the next state and the mean loss."""
    devices = devices or jax.local_devices()
    each = -(-size // len(devices))
    chunk = 1 if on_cpu() else min(each, max(batch_size(network.live.size) // 4, 1))
    shape = (len(devices), -(-each // chunk), chunk, len(network.demands))

    def update(
        state: TrainState, layout: Layout, network: Problem, demands: jax.Array
    ) -> tuple[TrainState, jax.Array]:
        sums = jax.lax.psum(
            loss_and_gradient(config, state.params, layout, network, demands), _AXIS
        )
        loss, gradient = jax.tree.map(lambda total: total / size, sums)
        updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.params)
        return TrainState(optax.apply_updates(state.params, updates), optimizer_state), loss

    mapped = jax.pmap(update, _AXIS, in_axes=(None, None, None, 0), out_axes=None, devices=devices)
    everywhere = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), (_AXIS,)), jax.P())
    state, layout, network = jax.device_put((state, layout, network), everywhere)
    lowered = mapped.lower(state, layout, network, np.zeros(shape, np.float32))
    compiled = lowered.compile(COMPILER_OPTIONS)

    def step(state: TrainState, demands: np.ndarray) -> tuple[TrainState, jax.Array]:
        # Empty matrices fill the devices evenly. They add nothing to the loss or its gradient.
        demands = padded_to(demands.T, int(np.prod(shape[:3]))).T.reshape(shape)
        state = jax.device_put(state, everywhere)
        return compiled(state, layout, network, demands.astype(np.float32))

    return step
