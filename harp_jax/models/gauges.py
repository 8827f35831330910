"""How the pricing RAU reads a routing under each objective. Every reading is free of units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from harp_jax.models.layers import matmul, safe_log, squash
from harp_jax.objectives import Objective
from harp_jax.problem import Problem, ratio

# Differences below this are not magnified further, which keeps the steps from turning chaotic.
_RESOLUTION = 0.03
_MIXES = np.array([0, 0.08, 0.2, 0.35, 0.5, 0.7, 0.85, 1], np.float32)


class Traffic(NamedTuple):
    """What the links see of a routing. It is linear in the shares."""

    utilization: jax.Array  # [..., E]
    admitted: jax.Array  # [...] The share of all demand; only `max_flow` needs it.


class Reading(NamedTuple):
    features: jax.Array  # [features, E]
    overall: jax.Array  # [features] The same for all links.
    mass: jax.Array  # [E] Each link's share of the price of all capacity.
    excess: jax.Array  # [E] The log of utilization over what it should be.
    spread: jax.Array  # The typical excess.
    slack: jax.Array  # How far the shares are from taking only the cheapest tunnels.


def merit(objective: Objective, problem: Problem, traffic: Traffic) -> jax.Array:
    """The objective's loss, from the links alone. Under `max_flow` it is a safe estimate."""
    if not objective.may_drop_demand:
        return safe_log(traffic.utilization.max(-1))
    overload = matmul(jnp.maximum(traffic.utilization - 1, 0), problem.capacities)
    return ratio(overload, problem.demands.sum()) - traffic.admitted


def best_mix(objective: Objective, problem: Problem, old: Traffic, new: Traffic) -> jax.Array:
    """How far to go from the old routing to the new. It is a soft choice, and so continuous."""
    mixes = jax.tree.map(lambda a, b: jax.vmap(lambda mix: a + mix * (b - a))(_MIXES), old, new)
    losses = merit(objective, problem, mixes)
    losses -= losses.min()
    return (jax.nn.softmax(-losses / (1e-4 + 0.05 * losses.mean())) * _MIXES).sum()


def read(
    objective: Objective,
    problem: Problem,
    traffics: tuple[Traffic, Traffic, Traffic],
    tolls: tuple[jax.Array, jax.Array, jax.Array],
    bounds: tuple[jax.Array, jax.Array],
) -> Reading:
    """Describes each link to the RAU.

    Args:
        objective: The objective.
        problem: The problem.
        traffics: Of the latest shares, of those before, and of the best mix so far.
        tolls: [E] The latest tolls, their last change, and a running mean of their changes.
        bounds: What the latest tolls prove, and the best that any did.
    """
    (now, before, kept), (toll, change, drift), (bound, best_bound) = traffics, tolls, bounds
    capacities, utilization = problem.capacities, now.utilization
    if objective.may_drop_demand:
        mass = _shares_of(capacities * (toll + 1e-3) * jnp.minimum(utilization, 1) ** 2)
        top = target = goal = kept_top = jnp.ones((), utilization.dtype)
        slack = jnp.minimum(abs(safe_log(bound) - safe_log(now.admitted)), 1)
        gap = 1 + ratio(merit(objective, problem, kept), best_bound)
    else:
        top, kept_top = utilization.max() + 1e-12, kept.utilization.max() + 1e-12
        mass = _shares_of(capacities * (toll + 1e-3) * (utilization / top) ** 2)
        target, goal = matmul(mass, utilization) + 1e-12, best_bound + 1e-6 * top
        slack, gap = jnp.clip(1 - bound / target, 0, 1), 1 - best_bound / kept_top
    gap = jnp.clip(gap, 0, 1)

    def over(utilization: jax.Array, level: jax.Array) -> jax.Array:
        return jnp.log(utilization / level + 1e-4)

    excess, below_top = over(utilization, target), over(utilization, top)
    rise = excess - over(before.utilization, target)
    spread = jnp.sqrt(matmul(mass, excess**2) + _RESOLUTION**2)
    # The slope along the last change, after it and before: a change of sign means overshoot.
    after, ahead = (matmul(capacities * change, x.utilization / target - 1) for x in (now, before))
    overshoot = after / (abs(ahead) + abs(after) + 1e-3 * matmul(capacities, abs(change)) + 1e-12)
    typical_toll = matmul(mass, toll) + 0.01
    per_link = [
        excess,
        8 * excess,
        excess / spread,
        40 * below_top,
        below_top / spread,
        rise,
        rise / spread,
        30 * over(kept.utilization, kept_top),
        over(utilization, goal) / (gap + _RESOLUTION),
        jnp.log(toll + 0.03) / 3,
        toll / typical_toll,
        change / 2,
        change / (10 * spread),
        drift / 2,
    ]
    sizes = jnp.stack([20 * spread, 20 * slack + 0.02, 20 * gap + 0.02, typical_toll])
    overall = jnp.append(jnp.log(sizes) / 3, overshoot)
    # Gradients through what all links share add more noise than they are worth.
    overall, mass, spread, slack = jax.lax.stop_gradient((overall, mass, spread, slack))
    return Reading(squash(jnp.stack(per_link)), overall, mass, excess, spread, slack)


def _shares_of(values: jax.Array) -> jax.Array:
    return values / (values.sum() + 1e-18)
