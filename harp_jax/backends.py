"""What is written one way for a CPU, and another for a GPU or TPU."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Tree = TypeVar("Tree")

_WORTH_PINNING = 1_000_000  # Bytes.


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compiler_options() -> dict[str, Any]:
    """JAX accepts these only on an outermost `jit`, so the pure functions carry none."""
    if jax.default_backend() == "gpu":
        # Whole loops then run as CUDA graphs, and the host need not read each loop's condition.
        kinds = "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CONDITIONAL,WHILE"
        return {"xla_gpu_enable_command_buffer": kinds, "xla_gpu_graph_min_graph_size": 1}
    # The YNNPACK library is several times slower than XLA's own loops on short leading axes, such
    # as a pair's tunnels or a tunnel's links.
    return {"xla_cpu_experimental_ynn_fusion_type": ""}


def free_device_bytes() -> float | None:
    """None where the device's memory is the machine's."""
    stats = jax.local_devices()[0].memory_stats()
    return stats["bytes_limit"] - stats["bytes_in_use"] if stats else None


def start_fetching(tree: Tree) -> Tree:
    """Starts every array on its way to the host, so that reading them waits only once."""

    def start(array: Any) -> Any:
        if on_cpu() or not isinstance(array, jax.Array):
            return array
        if array.nbytes > _WORTH_PINNING:  # That is five times faster than ordinary memory.
            return jax.device_put(array, array.sharding.with_memory_kind("pinned_host"))
        array.copy_to_host_async()
        return array

    return jax.tree.map(start, tree)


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
    budget, most = (2**18, 64) if on_cpu() else (2**24, 2048)
    return min(1 << max(budget // slots, 1).bit_length() - 1, most)
