"""Lays tunnels out for attention: grouped by length, in blocks that fit a cache."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from harp_jax.backends import on_cpu
from harp_jax.tunnels.paths import Tunnels, pad_runs
from harp_jax.tunnels.table import Sizes

# Each group is compiled apart, which takes longer than padding this much work would.
_MAX_GROUPS = 8
_LEAST_SAVING, _LEAST_ACCELERATOR_SAVING = 20_000, 2_000_000


class Blocks(struct.PyTreeNode):
    """Each tunnel as a column of tokens: the CLS token, its links, then padding.

    A token is a link index, E for CLS, or E + 1 for padding.
    """

    groups: tuple[jax.Array, ...]  # [blocks, tokens, lanes] for each group.
    first_token: jax.Array  # [K, P] Where a tunnel's CLS token is when all lie end to end.

    @property
    def lanes(self) -> int:
        """The tunnels in a block, and so the distance from one token of a tunnel to its next."""
        return self.groups[0].shape[-1]


def build_blocks(tunnels: Tunnels, sizes: Sizes) -> Blocks:
    """The shapes depend on `sizes` alone."""
    starts, hops, cls = sizes.slots(tunnels.starts), sizes.slots(tunnels.hops), sizes.links
    by_hops = np.array([0, *sizes.by_hops])
    limits = _group_limits(by_hops)
    lanes = _lanes(by_hops, len(limits))
    first_token = np.zeros(hops.shape, np.uint32)
    groups, used, shorter = [], 0, 0
    for longest in limits:
        members = (hops > shorter) & (hops <= longest)
        count, room = int(members.sum()), int(by_hops[shorter + 1 : longest + 1].sum())
        width = longest + 1
        rows = np.full((-(-room // lanes) * lanes or lanes, width), cls + 1, np.uint32)
        rows[:, 0] = cls
        rows[:count, 1:] = pad_runs(tunnels.links, starts[members], hops[members], longest, cls + 1)
        groups.append(jax.device_put(rows.reshape(-1, lanes, width).swapaxes(1, 2)))
        block, lane = np.divmod(np.arange(count), lanes)
        first_token[members] = used + block * width * lanes + lane
        used, shorter = used + rows.size, longest
    return Blocks(tuple(groups), jax.device_put(first_token))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def map_blocks(
    function: Callable[..., jax.Array], shared: tuple[Any, ...], groups: tuple[jax.Array, ...]
) -> jax.Array:
    """Stacks `function(*shared, block)`, which has a row for each token, over all blocks.

    Rows go straight into one array, as joining them afterwards would double the memory. The
    gradient is written out because JAX's own would copy that array once for every block.
    """
    row = jax.eval_shape(function, *shared, groups[0][0])

    def write(carry: tuple[jax.Array, jax.Array], block: jax.Array) -> tuple[Any, None]:
        rows, used = carry
        rows = jax.lax.dynamic_update_slice_in_dim(rows, function(*shared, block), used, axis=0)
        return (rows, used + block.size), None

    size = sum(group.size for group in groups)
    carry = jnp.zeros((size, row.shape[1]), row.dtype), jnp.uint32(0)
    for group in groups:
        carry, _ = jax.lax.scan(write, carry, group)
    return carry[0]


def _map_blocks_forward(function: Callable[..., jax.Array], *inputs: Any) -> tuple[jax.Array, Any]:
    return map_blocks(function, *inputs), inputs


def _map_blocks_backward(
    function: Callable[..., jax.Array], inputs: Any, cotangent: jax.Array
) -> tuple[Any, None]:
    shared, groups = inputs

    def add(carry: tuple[Any, jax.Array], block: jax.Array) -> tuple[Any, None]:
        total, used = carry
        _, pull_back = jax.vjp(lambda *shared: function(*shared, block), *shared)
        gradient = pull_back(jax.lax.dynamic_slice_in_dim(cotangent, used, block.size))
        return (jax.tree.map(jnp.add, total, gradient), used + block.size), None

    # Each group has its own sum, so that groups can run on separate cores.
    totals, start, zeros = [], 0, jax.tree.map(jnp.zeros_like, shared)
    for group in groups:
        (total, _), _ = jax.lax.scan(add, (zeros, jnp.uint32(start)), group)
        totals.append(total)
        start += group.size
    return jax.tree.map(lambda *parts: sum(parts), *totals), None


map_blocks.defvjp(_map_blocks_forward, _map_blocks_backward)


def _lanes(by_hops: np.ndarray, groups: int) -> int:
    # Each group's last block is padded, and an accelerator wants as few blocks as it can get.
    block_tokens, blocks = (2_500, 16) if on_cpu() else (1_000_000, groups**2)
    mean_tokens = 1 + by_hops @ np.arange(len(by_hops)) / max(by_hops.sum(), 1)
    lanes = min(block_tokens / mean_tokens, by_hops.sum() / blocks + (0 if on_cpu() else 16))
    # An odd multiple of the vector width keeps a block's rows out of each other's cache sets.
    return 16 * (int(lanes) // 16 | 1)


def _group_limits(by_hops: np.ndarray) -> list[int]:
    """The most hops in each group. Merges the neighbours that it costs least to pad alike."""
    limits, counts = np.flatnonzero(by_hops), by_hops[by_hops > 0]
    least = _LEAST_SAVING if on_cpu() else _LEAST_ACCELERATOR_SAVING
    while len(limits) > 1:
        work = (limits + 1) * (limits + 13)  # Dense layers cost as much as 12 tokens' attention.
        padding = counts[:-1] * np.diff(work)
        cheapest = padding.argmin()
        if len(limits) <= _MAX_GROUPS and padding[cheapest] > least:
            break
        counts[cheapest + 1] += counts[cheapest]
        limits, counts = np.delete(limits, cheapest), np.delete(counts, cheapest)
    return limits.tolist() or [1]
