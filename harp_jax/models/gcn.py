"""HARP's graph convolution, which describes each link by its surroundings."""

import jax
import jax.numpy as jnp
import jraph
from flax import linen as nn
from flax import struct

from harp_jax.models.layers import Linear, leaky_relu
from harp_jax.network import Network
from harp_jax.tunnels.table import Sizes, padded_to


class Wiring(struct.PyTreeNode):
    """Which nodes each link joins."""

    sources: jax.Array  # [E]
    targets: jax.Array  # [E]
    num_nodes: int = struct.field(pytree_node=False)

    def into_nodes(self, values: jax.Array) -> jax.Array:
        return jraph.segment_sum(values, self.targets, self.num_nodes)

    def out_of_nodes(self, values: jax.Array) -> jax.Array:
        return jraph.segment_sum(values, self.sources, self.num_nodes)


def build_wiring(network: Network, sizes: Sizes) -> Wiring:
    sources, targets = padded_to([network.sources, network.targets], sizes.links)
    return Wiring(jnp.asarray(sources), jnp.asarray(targets), sizes.nodes)


class LinkEncoder(nn.Module):
    """[features, nodes] and [E] weights -> [4 * layers, E]. A link of weight 0 counts as absent."""

    layers: int

    @nn.compact
    def __call__(self, wiring: Wiring, nodes: jax.Array, weights: jax.Array) -> jax.Array:
        sources, targets = wiring.sources, wiring.targets
        # jraph's GraphConvolution ignores edge weights.
        scale = jax.lax.rsqrt(1 + wiring.into_nodes(weights))[None]
        outputs = []
        for index in range(self.layers):
            width = 4 if index else 3
            sent = Linear(width, use_bias=False, name=f"layer_{index}")(nodes) * scale
            received = wiring.into_nodes(sent.T[sources] * weights[:, None]).T
            bias = self.param(f"bias_{index}", nn.initializers.zeros, (width,), jnp.float32)
            nodes = leaky_relu((sent + received) * scale + bias[:, None])
            outputs.append(nodes)
        nodes = jnp.concatenate(outputs)
        return jnp.concatenate([nodes[:, sources] + nodes[:, targets], weights[None]])
