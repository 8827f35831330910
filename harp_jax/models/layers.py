"""Layers over [features, items] arrays. There are few features, so items fill the vector lanes."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from harp_jax.problem import ratio

# PyTorch's default for a linear layer, with which the published model trains.
_PYTORCH_SCALE = 1 / 3


def _initializer(scale: float) -> nn.initializers.Initializer:
    return nn.initializers.variance_scaling(scale, "fan_in", "uniform", in_axis=1, out_axis=0)


def squash(x: jax.Array) -> jax.Array:
    """Like tanh, but cheaper, and its tails keep more of a gradient."""
    return x * jax.lax.rsqrt(1 + x * x)


def safe_log(x: jax.Array) -> jax.Array:
    return jnp.log(x + 1e-12)


def leaky_relu(x: jax.Array) -> jax.Array:
    return jnp.where(x >= 0, x, 0.02 * x)


def matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    # A GPU's default keeps three digits, too few to tell the busiest links apart.
    return jnp.matmul(left, right, precision="highest")


def softmax_shares(logits: jax.Array, live: jax.Array, may_drop_demand: bool) -> jax.Array:
    """Over a pair's live tunnels and, where demand may be dropped, one more slot of logit 0."""
    logits = jnp.where(live, logits, -jnp.inf)
    floor = 0.0 if may_drop_demand else jnp.finfo(logits.dtype).min
    top = jax.lax.stop_gradient(logits.max(0, keepdims=True, initial=floor))
    weights = jnp.exp(logits - top)
    total = weights.sum(0, keepdims=True) + (jnp.exp(-top) if may_drop_demand else 0)
    return weights * ratio(1, total)


def with_slots(x: jax.Array, slots: int) -> jax.Array:
    """[..., K, P] Cuts or pads the tunnels' axis, as a packed table may have more than a model."""
    padding = [(0, 0, 0)] * (x.ndim - 2) + [(0, slots - x.shape[-2], 0), (0, 0, 0)]
    return x if x.shape[-2] == slots else jax.lax.pad(x, jnp.zeros((), x.dtype), padding)


class Linear(nn.Module):
    features: int
    use_bias: bool = True
    scale: float = _PYTORCH_SCALE  # The first outputs' variance over the inputs'.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = self.features, len(x)
        x = matmul(self.param("weight", _initializer(self.scale), shape, jnp.float32), x)
        if self.use_bias:
            x += self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)[:, None]
        return x


class LayerNorm(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        weight = self.param("weight", nn.initializers.ones, (len(x),), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (len(x),), jnp.float32)
        # XLA vectorises these products on a CPU, but not the sums and broadcasts that they replace.
        ones = jnp.ones((len(x), 1), x.dtype)
        x -= matmul(ones, matmul(ones.T / len(x), x))
        x *= matmul(ones, jax.lax.rsqrt(matmul(ones.T / len(x), x * x) + 1e-5))
        return x * weight[:, None] + bias[:, None]


class Scorer(nn.Module):
    """An MLP that gives one number an item. Its hidden layers are as wide as its input."""

    hidden_layers: int

    @nn.compact
    def __call__(self, embeddings: jax.Array, *numbers: jax.Array) -> jax.Array:
        """Reads [items, features] embeddings, followed by numbers that are [items] or scalars."""
        features = embeddings.shape[1]
        width = features + len(numbers)
        weight = self.param("weight", _initializer(_PYTORCH_SCALE), (width, width), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (width,), jnp.float32)
        # Joining the inputs first would have XLA gather the embeddings one number at a time.
        x = matmul(weight[:, :features], embeddings.T) + bias[:, None]
        for column, number in enumerate(numbers, start=features):
            x += weight[:, column, None] * number.reshape(1, -1)
        x = leaky_relu(x)
        for index in range(1, self.hidden_layers):
            x = leaky_relu(Linear(width, name=f"hidden_{index}")(x))
        return Linear(1, name="output")(x)[0]
