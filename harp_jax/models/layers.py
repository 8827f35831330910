"""Layers over [features, items] arrays. There are few features, so items fill the vector lanes."""

import jax
import jax.numpy as jnp
from flax import linen as nn

# PyTorch's default for a linear layer, with which the published model trains.
_LINEAR_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform", in_axis=1, out_axis=0)


def leaky_relu(x: jax.Array) -> jax.Array:
    return jnp.where(x >= 0, x, 0.02 * x)


def matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    # A GPU's default keeps three digits, too few to tell the busiest links apart.
    return jnp.matmul(left, right, precision="highest")


class Linear(nn.Module):
    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = matmul(self.param("weight", _LINEAR_INIT, (self.features, len(x)), jnp.float32), x)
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
        weight = self.param("weight", _LINEAR_INIT, (width, width), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (width,), jnp.float32)
        # Joining the inputs first would have XLA gather the embeddings one number at a time.
        x = matmul(weight[:, :features], embeddings.T) + bias[:, None]
        for column, number in enumerate(numbers, start=features):
            x += weight[:, column, None] * number.reshape(1, -1)
        x = leaky_relu(x)
        for index in range(1, self.hidden_layers):
            x = leaky_relu(Linear(width, name=f"hidden_{index}")(x))
        return Linear(1, name="output")(x)[0]
