"""COMA as Teal uses it: each pair is an agent, rewarded against actions that it did not take."""

from collections.abc import Callable

import jax

from harp_jax.objectives import Objective
from harp_jax.problem import Problem

LARGEST_ACTION = 10.0


def coma_loss(
    objective: Objective,
    problem: Problem,
    means: jax.Array,
    to_shares: Callable[[jax.Array], jax.Array],
    samples: int,
    key: jax.Array,
) -> jax.Array:
    """A number whose gradient is the policy gradient of [K, P] actions with unit variance."""
    taken, others = jax.random.split(key)
    actions = jax.lax.stop_gradient(means + jax.random.normal(taken, means.shape, means.dtype))
    alternatives = jax.random.uniform(
        others, (samples, *means.shape), means.dtype, -LARGEST_ACTION, LARGEST_ACTION
    )
    gains = rewards(objective, problem, to_shares(actions), jax.vmap(to_shares)(alternatives))
    return 0.5 * (gains * ((actions - means) ** 2).sum(0)).sum()


def rewards(
    objective: Objective, problem: Problem, shares: jax.Array, alternatives: jax.Array
) -> jax.Array:
    """[P] How much better each pair's shares are than its [samples, K, P] alternatives.

    The effect is taken to first order, with every bottleneck staying where it is.
    """

    def merit(shares: jax.Array) -> jax.Array:
        if objective.may_drop_demand:
            shares = objective.feasible(problem, shares)
        return -objective.sign * objective.value(problem, shares)

    return (jax.grad(merit)(shares) * (shares - alternatives.mean(0))).sum(0)
