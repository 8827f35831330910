"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradients."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

_MOMENTUM, _MEMORY = 0.9, 0.99
_REFRESH_EVERY = 10


class _Moments(NamedTuple):
    mean: jax.Array
    square: jax.Array  # In the eigenbasis.
    covariances: tuple[jax.Array, ...]  # Of a matrix's rows and of its columns; none for a vector.
    bases: tuple[jax.Array, ...]


class SoapState(NamedTuple):
    steps: jax.Array
    moments: list[_Moments]


def scale_by_soap() -> optax.GradientTransformation:
    """Suits small matrices whose inputs are strongly correlated, as the pricing RAU's are."""

    def init(params: Any) -> SoapState:
        def zeros(weight: jax.Array) -> _Moments:
            sides = weight.shape if weight.ndim == 2 else ()
            bases = tuple(jnp.eye(side, dtype=weight.dtype) for side in sides)
            return _Moments(0 * weight, 0 * weight, tuple(0 * x for x in bases), bases)

        return SoapState(jnp.int32(0), [zeros(weight) for weight in jax.tree.leaves(params)])

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, SoapState]:
        leaves, structure = jax.tree.flatten(gradients)
        steps = state.steps + 1
        results = [_update(*each, steps) for each in zip(leaves, state.moments, strict=True)]
        updates, moments = zip(*results, strict=True)
        return jax.tree.unflatten(structure, updates), SoapState(steps, list(moments))

    return optax.GradientTransformation(init, update)


def _update(gradient: jax.Array, old: _Moments, steps: jax.Array) -> tuple[jax.Array, _Moments]:
    products = (gradient @ gradient.T, gradient.T @ gradient) if old.bases else ()
    covariances = optax.tree.update_moment(products, old.covariances, _MEMORY, 1)
    bases = jax.lax.cond(
        (steps % _REFRESH_EVERY == 0) | (steps < _REFRESH_EVERY),
        lambda: tuple(map(_eigenbasis, covariances)),
        lambda: old.bases,
    )

    def rotated(x: jax.Array, bases: tuple[jax.Array, ...]) -> jax.Array:
        return bases[0].T @ x @ bases[1] if bases else x

    mean = optax.tree.update_moment(gradient, old.mean, _MOMENTUM, 1)
    square = optax.tree.update_moment(rotated(gradient, bases), old.square, _MEMORY, 2)
    direction = rotated(optax.tree.bias_correction(mean, _MOMENTUM, steps), bases)
    direction /= jnp.sqrt(optax.tree.bias_correction(square, _MEMORY, steps)) + 1e-10
    return rotated(direction, tuple(x.T for x in bases)), _Moments(mean, square, covariances, bases)


def _eigenbasis(covariance: jax.Array) -> jax.Array:
    # The rows of an unused feature decay into numbers so small that `eigh` returns NaN.
    scaled = covariance / (jnp.trace(covariance) + 1e-30)
    return jnp.linalg.eigh(jnp.where(abs(scaled) > 1e-15, scaled, 0)).eigenvectors
