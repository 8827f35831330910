"""Teal's repair of a model's flows: a few steps of ADMM, then rounding to a feasible flow."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import jraph

from harp_jax.objectives import MAX_FLOW
from harp_jax.problem import Problem, ratio
from harp_jax.tunnels.crossings import Crossings


class _State(NamedTuple):
    flows: jax.Array  # [K, P]
    debts: jax.Array  # [chunks, runs, lanes] A copy's multiplier, less the copy.
    copied: jax.Array  # [E] The sum of a link's copies.
    pair_multipliers: jax.Array  # [P]
    link_multipliers: jax.Array  # [E]


def admm(
    problem: Problem, crossings: Crossings, flows: jax.Array, steps: jax.Array | int
) -> jax.Array:
    """[K, P] Moves flows towards the most that fits. They may still break a constraint.

    Each link keeps a copy of each of its tunnels' flows, and multipliers draw the copies together.
    The penalty is 1, so the result depends on the problem's unit.
    """
    present = crossings.from_tunnels(problem.live.astype(flows.dtype)) > 0
    per_hop = ratio(problem.live, problem.table.hops.astype(flows.dtype))

    def on_links(copies: jax.Array) -> jax.Array:
        runs = copies.sum(-1, dtype=flows.dtype).ravel()
        return jraph.segment_sum(runs, crossings.links.ravel(), problem.table.num_links)

    def step(_: int, state: _State) -> _State:
        pair_multipliers, demands = _with_slack(
            state.pair_multipliers, problem.demands, state.flows.sum(0)
        )
        link_multipliers, room = _with_slack(
            state.link_multipliers, problem.capacities, state.copied
        )
        own = crossings.from_tunnels(state.flows)
        wanted, moved = state.debts + 2 * own, present
        # A link moves all its copies alike: first every one, then those that this left above 0.
        for _ in range(2):
            shift = (room - on_links(jnp.where(moved, wanted, 0))) / (1 + on_links(moved))
            copies = wanted + shift[crossings.links][..., None]
            moved = present & (copies >= 0)
        copies = jnp.where(moved, copies, 0)
        debts = wanted - own - copies
        pull = 1 + demands[None] - crossings.onto_tunnels(debts)
        common = (pull * per_hop).sum(0) / (1 + per_hop.sum(0))
        flows = jnp.maximum((pull - common[None]) * per_hop, 0)
        return _State(flows, debts, on_links(copies), pair_multipliers, link_multipliers)

    copies = crossings.from_tunnels(flows)
    first = _State(flows, -copies, on_links(copies), 0 * problem.demands, 0 * problem.capacities)
    return jax.lax.fori_loop(0, steps, step, first).flows


def rounded(problem: Problem, shares: jax.Array, rounds: int = 2) -> jax.Array:
    """[K, P] Cuts shares until they fit, then does so again for what was cut and what is left."""
    left = shares / jnp.maximum(shares.sum(0, keepdims=True), 1)
    taken = MAX_FLOW.feasible(problem, left)
    for _ in range(rounds - 1):
        # A capacity of 0 would mean that the link is not there, and so limits nothing.
        room = jnp.maximum(problem.capacities - problem.loads(taken), 1e-7 * problem.capacities)
        taken += MAX_FLOW.feasible(problem.replace(capacities=room), left - taken)
    return taken


def _with_slack(
    multipliers: jax.Array, limits: jax.Array, used: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The next multipliers of `used <= limits`, and those plus the limits less the slack."""
    updated = jnp.minimum(multipliers + limits - used, 0)
    return updated, used + 2 * updated - multipliers
