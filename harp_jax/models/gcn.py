"""HARP's graph convolution, which describes each link by its surroundings."""

import jax
import jax.numpy as jnp
import jraph
from flax import linen as nn
from flax import struct

from harp_jax.models.layers import Linear, leaky_relu
from harp_jax.network import Network
from harp_jax.problem import link_values
from harp_jax.tunnels.table import bucket


class Wiring(struct.PyTreeNode):
    """Which nodes each link joins."""

    sources: jax.Array  # [E]
    targets: jax.Array  # [E]
    num_nodes: int = struct.field(pytree_node=False)


def build_wiring(network: Network) -> Wiring:
    sources, targets = (jnp.asarray(link_values(x)) for x in (network.sources, network.targets))
    return Wiring(sources, targets, bucket(network.num_nodes))


class LinkEncoder(nn.Module):
    """[E] capacities -> [4 * layers, E] embeddings. A link that is down counts as absent."""

    layers: int

    @nn.compact
    def __call__(self, wiring: Wiring, capacities: jax.Array) -> jax.Array:
        sources, targets, size = wiring.sources, wiring.targets, wiring.num_nodes
        in_degree = jraph.segment_sum((capacities > 0).astype(capacities.dtype), targets, size)
        nodes = jnp.stack([in_degree, jraph.segment_sum(capacities, sources, size)])
        # jraph's GraphConvolution ignores edge weights, and HARP's are the capacities.
        scale = jax.lax.rsqrt(1 + jraph.segment_sum(capacities, targets, size))[None]
        outputs = []
        for index in range(self.layers):
            width = 4 if index else 3
            sent = Linear(width, use_bias=False, name=f"layer_{index}")(nodes) * scale
            received = jraph.segment_sum(sent.T[sources] * capacities[:, None], targets, size).T
            bias = self.param(f"bias_{index}", nn.initializers.zeros, (width,), jnp.float32)
            nodes = leaky_relu((sent + received) * scale + bias[:, None])
            outputs.append(nodes)
        nodes = jnp.concatenate(outputs)
        return jnp.concatenate([nodes[:, sources] + nodes[:, targets], capacities[None]])
