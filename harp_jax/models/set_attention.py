"""Attention over each tunnel's links that needs no more than `cost`."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from harp_jax.models.layers import Linear, squash
from harp_jax.problem import ratio
from harp_jax.tunnels.operators import cost
from harp_jax.tunnels.table import Table


class SetAttention(nn.Module):
    """[features, E] -> Each tunnel's attended value and total weight, and each link's weight.

    The query is learned, and the same for all tunnels. A link's weight then does not depend on its
    tunnel, so the softmax is a ratio of two sums along it. There is no positional encoding.
    """

    @nn.compact
    def __call__(self, table: Table, links: jax.Array) -> tuple[jax.Array, ...]:
        score, value = Linear(2, scale=0.01, name="head")(links)
        weight = jnp.exp(8 * squash(score / 4))
        total = cost(table, weight)
        return ratio(cost(table, weight * value), total), total, weight
