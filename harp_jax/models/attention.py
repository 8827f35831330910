"""HARP's set transformer, which describes each tunnel, and each link as part of a tunnel."""

import functools

import jax
import jax.numpy as jnp
from flax import linen as nn

from harp_jax.backends import map_batch
from harp_jax.models.blocks import Blocks, map_blocks
from harp_jax.models.layers import LayerNorm, Linear

HEAD_WIDTH = 4


def _attend(mask: jax.Array, queries: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
    """One head. Arrays are [HEAD_WIDTH, tokens, tunnels], and the mask is [tokens, tunnels]."""
    # Heads are too narrow for matrix products to pay.
    scores = (keys[:, :, None] * queries[:, None]).sum(0) + mask[:, None]
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(0, keepdims=True)))
    return (weights[None] * values[:, :, None]).sum(1) / weights.sum(0, keepdims=True)


class EncoderLayer(nn.Module):
    """A post-norm transformer layer over [features, tokens * tunnels], with no positions."""

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        width = len(x)
        queries, keys, values = (
            Linear(width, name=name)(x).reshape(-1, HEAD_WIDTH, *mask.shape)
            for name in ("query", "key", "value")
        )
        # A CPU's loop also keeps XLA from fusing the reshapes, which stops it from vectorising.
        attend = functools.partial(_attend, mask)
        heads = map_batch(attend, queries * HEAD_WIDTH**-0.5, keys, values)
        x = LayerNorm(name="norm_1")(x + Linear(width, name="mix")(heads.reshape(x.shape)))
        hidden = Linear(width, name="feed_1")(x)
        hidden *= 0.5 + 0.5 * jax.lax.erf(hidden * 0.5**0.5)
        return LayerNorm(name="norm_2")(x + Linear(width, name="feed_2")(hidden))


class BlockEncoder(nn.Module):
    """[tokens, tunnels] rows of an embedding table -> [tokens * tunnels, features]."""

    layers: int

    @nn.compact
    def __call__(self, embeddings: jax.Array, tokens: jax.Array) -> jax.Array:
        is_padding = tokens == len(embeddings) - 1
        mask = jnp.where(is_padding, -jnp.inf, 0).astype(embeddings.dtype)
        x = embeddings.at[tokens.ravel()].get(mode="promise_in_bounds").T
        for index in range(self.layers):
            x = EncoderLayer(name=f"layer_{index}")(x, mask)
        return x.T


class TunnelEncoder(nn.Module):
    """[features, E] link embeddings -> [tokens, features], in the order of `Blocks`."""

    layers: int

    @nn.compact
    def __call__(self, blocks: Blocks, links: jax.Array) -> jax.Array:
        width = len(links)
        cls = self.param("cls", nn.initializers.normal((2 / width) ** 0.5), (1, width), jnp.float32)
        embeddings = jnp.concatenate([links.T, cls, jnp.zeros_like(cls)])
        encoder = BlockEncoder(self.layers, name="encoder")
        if self.is_initializing():
            encoder(embeddings, blocks.groups[0][0])
        pure, variables = encoder.unbind()
        return map_blocks(pure.apply, (variables, embeddings), blocks.groups)
