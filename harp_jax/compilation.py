"""How the package compiles its outermost functions, and runs them over a batch."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# XLA's CPU backend hands reductions to the YNNPACK library, which is several times slower than
# XLA's own loops on short leading axes, such as a pair's tunnels or a tunnel's links. This turns
# that off. Other backends ignore the option.
COMPILER_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}

# JAX accepts compiler options only on an outermost `jit`, so the pure functions carry none.
outer_jit = functools.partial(jax.jit, compiler_options=COMPILER_OPTIONS)


def unfused(x: jax.Array) -> jax.Array:
    """Returns `x`, and makes XLA compute it once, before whatever reads it.

    Left alone, the CPU backend inlines a chain of gathers into each reader, and so redoes every
    level for each element of the next. It ignores `optimization_barrier`, but fuses nothing through
    a scatter. This one is out of range, so it changes nothing.
    """
    x = jnp.asarray(x)
    if not on_cpu():
        return jax.lax.optimization_barrier(x)
    return x.at[np.full(2, len(x))].add(0, mode="drop")


@jax.custom_jvp
def unfused_gradient(x: jax.Array) -> jax.Array:
    """Returns `x`, and does for its gradient what `unfused` does for a value."""
    return x


@unfused_gradient.defjvp
def _unfused_tangent(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    if not on_cpu():
        return primals[0], tangents[0]
    # Unlike a scatter that adds, one that multiplies is still there once it is transposed.
    nowhere = len(tangents[0]) + np.arange(2)
    return primals[0], tangents[0].at[nowhere].multiply(1, mode="drop", unique_indices=True)


@contextlib.contextmanager
def counting_compilations() -> Iterator[list[float]]:
    """Yields a list, which gets an entry whenever JAX prepares a new program."""
    seconds: list[float] = []

    def listen(event: str, duration_secs: float, **_: str | int) -> None:
        if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
            seconds.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seconds
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def map_batch(function: Callable[..., Any], *batches: Any) -> Any:
    """Like `vmap`, except that a CPU takes one item at a time, which then stays in its cache."""
    if len(jax.tree.leaves(batches)[0]) == 1:
        result = function(*jax.tree.map(lambda x: x[0], batches))
        return jax.tree.map(lambda x: x[None], result)
    if on_cpu():
        return jax.lax.map(lambda item: function(*item), batches)
    return jax.vmap(function)(*batches)


def batch_size(slots: int) -> int:
    """How many matrices to handle in one call, when each has this many tunnel slots."""
    budget, most = (2**18, 64) if on_cpu() else (2**24, 1024)
    return min(1 << max(budget // slots, 1).bit_length() - 1, most)
