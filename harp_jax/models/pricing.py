"""A RAU that sets a toll on each link, to which the shares respond through a softmax.

Shares of the form `softmax(prior - gain * cost(tolls))` can come as near to the optimum as one
likes. All that the RAU learns and remembers therefore sits on the few links, and a step takes one
`cost` and one `loads` over the many tunnels, as an iteration of PDHG does.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn

from harp_jax.models.gauges import Reading
from harp_jax.models.layers import Linear, matmul, squash

_FIRST_OUTPUTS = 0.0025  # Training starts from a plain damped Newton step.


class Tolls(NamedTuple):
    level: jax.Array  # [E] Never negative.
    change: jax.Array  # [E] In the last step.
    drift: jax.Array  # [E] A running mean of the changes.


class Memory(nn.Module):
    """A gated recurrent cell on each link, which also sees a pool of the links that matter."""

    @nn.compact
    def __call__(
        self, hidden: jax.Array, links: jax.Array, reading: Reading, clock: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the next [width, E] state, and the layer that it came from."""
        width = len(hidden)
        shared = jnp.concatenate([matmul(hidden, reading.mass), reading.overall, clock])
        seen = nn.relu(
            links
            + Linear(width, scale=0.5, name="shared")(shared[:, None])
            + Linear(width, use_bias=False, scale=0.5, name="reading")(reading.features)
            + Linear(width, use_bias=False, scale=0.5, name="hidden")(hidden)
        )
        gate, fresh = squash(Linear(2 * width, scale=1, name="update")(seen)).reshape(2, width, -1)
        return hidden + (0.5 + 0.5 * gate) * (fresh - hidden), seen


class TollStep(nn.Module):
    """Moves each toll towards where its link has no excess, with a learned gain and momentum."""

    @nn.compact
    def __call__(
        self,
        states: tuple[jax.Array, jax.Array],
        reading: Reading,
        tolls: Tolls,
        stiffness: jax.Array,
        growth: jax.Array,
    ) -> Tolls:
        shift, urge, gain, reach, momentum, follow, grow, forget = _heads(8, states)
        excess = reading.excess + shift * reading.spread + (0.5 + urge) * reading.slack
        limit = 3 * jnp.exp(2 * squash(reach / 2))
        newton = limit * squash(excess * stiffness * jnp.exp(3 * squash(gain / 3) - 1) / limit)
        carried = 1.2 * squash(momentum) * tolls.change + follow * tolls.drift
        level = jnp.maximum(tolls.level * (1 + growth * (1 + grow)) + newton + carried, 0)
        level = jnp.where(stiffness > 0, level, 0)
        change = level - tolls.level
        drift = tolls.drift + (0.5 + 0.5 * squash(forget)) * (change - tolls.drift)
        return Tolls(level, change, drift)


class Certificate(nn.Module):
    """[E] Prices, in the tolls' unit. Tolls also hold back links that need no price at all."""

    @nn.compact
    def __call__(self, states: tuple[jax.Array, jax.Array], tolls: Tolls) -> jax.Array:
        scale, by_change, by_drift = _heads(3, states)
        moving = 10 * (by_change * tolls.change + by_drift * tolls.drift)
        return jnp.maximum(tolls.level * jnp.exp(4 * squash(scale / 2)) + moving, 0)


def _heads(count: int, states: tuple[jax.Array, jax.Array]) -> jax.Array:
    hidden, seen = states
    from_hidden = Linear(count, scale=_FIRST_OUTPUTS, name="hidden")(hidden)
    return from_hidden + Linear(count, use_bias=False, scale=_FIRST_OUTPUTS, name="seen")(seen)
