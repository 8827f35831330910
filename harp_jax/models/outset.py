"""Where the `transfer` preset starts: links from the GCN, and tunnels from set attention."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn

from harp_jax.models.gcn import LinkEncoder, Wiring
from harp_jax.models.layers import Linear, matmul, safe_log, squash
from harp_jax.models.set_attention import SetAttention
from harp_jax.problem import Problem
from harp_jax.tunnels.operators import cost

_MOST_LINKS_SEEN = 1_200


class Start(NamedTuple):
    logits: jax.Array  # [K, P] Before any toll.
    gain: jax.Array  # [P] How strongly a pair responds to tolls.
    toll: jax.Array  # [E]
    stiffness: jax.Array  # [E] Roughly the toll that moves a link's load by a factor e; 0 if idle.
    links: jax.Array  # [width, E] What the RAU is told of each link at every step.
    hidden: jax.Array  # [width, E] Its first state.


class Outset(nn.Module):
    """Reads the network through a simple first routing, in logs of ratios alone."""

    gcn_layers: int
    width: int
    attends: bool
    absolute: bool  # Whether a utilization of 1 means anything, as it does under `max_flow`.

    @nn.compact
    def __call__(self, wiring: Wiring, problem: Problem) -> Start:
        shares, capacities = problem.roomy_shares, problem.capacities
        loads, utilization = problem.loads(shares), problem.utilization(shares)
        # The part of a link's load that could take another tunnel.
        loose = problem.loads(shares * (1 - shares)) / (loads + 1e-18) + 3e-3
        used, up = loads > 0, capacities > 0
        level = 1 if self.absolute else utilization.max() + 1e-12
        busy = jnp.log(utilization / level + 1e-4)
        size, busier = (
            jnp.where(up, x - matmul(loads, x) / (loads.sum() + 1e-18), 0)
            for x in (safe_log(capacities), busy)
        )
        full = jnp.minimum(utilization / level, 4)
        scale = jnp.log(jnp.clip(used.sum(dtype=size.dtype), 10, _MOST_LINKS_SEEN)) / 2 - 2.5
        features = jnp.stack([size / 3, busier / 3, busy / 4, jnp.log(loose) / 4, full, scale * up])
        if self.gcn_layers:
            features = jnp.concatenate([features, self._surroundings(wiring, up, size, full)])

        described = nn.relu(Linear(self.width, scale=1, name="describe")(features))
        hidden = squash(Linear(self.width, scale=1, name="hidden")(described))
        narrow, toll, stiffer = Linear(3, scale=0.01, name="first")(hidden)
        aversion = jnp.exp(1 + self._scalar("aversion"))
        logits = -aversion * safe_log(cost(problem.table, jnp.exp(narrow - size)))
        best = jnp.where(problem.live, logits, -1e3).max(0, keepdims=True)
        gain, crowding = jnp.ones_like(problem.demands), jnp.zeros_like(loads)
        if self.attends:
            value, total, weight = SetAttention(name="attention")(problem.table, hidden)
            by_total = self._scalar("by_total")
            gain = (shares * jnp.exp(value + by_total * safe_log(total) * problem.live)).sum(0)
            # Links in a row all answer the same excess, so each must take only a part of the step.
            crowd = problem.loads(shares * gain[None] * total) / (loads + 1e-18)
            crowding = jnp.log(crowd / weight + 1e-3)
        floor = 0.3 if self.absolute else 0.03  # Under max_flow, any traffic can be dropped.
        stiffness = stiffer - jnp.log(loose + floor) - (0.5 + self._scalar("by_crowd")) * crowding
        told = jnp.concatenate([hidden, crowding[None] / 2])
        return Start(
            logits - best,
            gain,
            jnp.exp(toll - 2) * full**2,
            used * jnp.exp(stiffness),
            Linear(self.width, use_bias=False, name="links")(told),
            hidden,
        )

    def _scalar(self, name: str) -> jax.Array:
        return self.param(name, nn.initializers.zeros, (), jnp.float32)

    def _surroundings(
        self, wiring: Wiring, up: jax.Array, size: jax.Array, full: jax.Array
    ) -> jax.Array:
        # Nodes add up both directions, so that transposing the traffic mirrors the result.
        degree, size, full = (
            wiring.into_nodes(x) + wiring.out_of_nodes(x)
            for x in (up.astype(size.dtype), size, full)
        )
        degree = jnp.maximum(degree, 1)
        nodes = jnp.stack([jnp.log(degree / 6), size / degree / 3, full / degree])
        return LinkEncoder(self.gcn_layers, name="gcn")(wiring, nodes, up.astype(nodes.dtype))
