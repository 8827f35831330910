"""What methods are given and return, and the exact check of any shares and prices."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from harp_jax.backends import map_batch
from harp_jax.compilation import cached_jit
from harp_jax.objectives import MLU, Objective
from harp_jax.problem import Problem

_MATRICES = "matrices"


def batch_mesh() -> jax.sharding.Mesh:
    return jax.sharding.Mesh(np.array(jax.local_devices()), (_MATRICES,))


class Batch(struct.PyTreeNode):
    """Several matrices on one network."""

    network: Problem  # Its own demands are not used.
    demands: chex.Array  # [batch, P]
    past: np.ndarray | None = None  # [batch, time, P] For a model that reads earlier demands.
    wanted: np.ndarray | None = None  # [batch] False for a filler, which a model may skip.
    capacities: np.ndarray | None = None  # [batch, E] In place of the network's.
    # From `batch_mesh`. Each device then takes an equal part of the batch, and waits for no other.
    mesh: jax.sharding.Mesh | None = struct.field(pytree_node=False, default=None)

    @property
    def no_prices(self) -> np.ndarray:
        return np.zeros((len(self.demands), len(self.network.capacities)))

    def map(self, function: Callable[..., Any], *others: Any) -> Any:
        """Calls `function` on each matrix's problem, and its part of the other batches."""

        def one(demands: jax.Array, past: Any, capacities: Any, *others: Any) -> Any:
            network = self.network
            if capacities is not None:
                network = Problem.create(network.table, capacities, demands)
            return function(network.with_demands(demands, past), *others)

        mapped: Any = functools.partial(map_batch, one)
        if self.mesh is not None:
            split = jax.P(_MATRICES)
            mapped = jax.shard_map(
                mapped, mesh=self.mesh, in_specs=split, out_specs=split, check_vma=False
            )
        return mapped(self.demands, self.past, self.capacities, *others)


class Solution(NamedTuple):
    """Each field has a leading batch axis. Values and bounds have the objective's sign."""

    shares: chex.Array  # [batch, K, P]
    loads: chex.Array  # [batch, E]
    value: chex.Array
    prices: chex.Array  # [batch, E]
    bound: chex.Array


def assess_one(
    objective: Objective, problem: Problem, shares: jax.Array, prices: jax.Array | None = None
) -> Solution:
    """Makes any shares feasible, and finds their value and what the prices, if any, prove."""
    shares = objective.feasible(problem, shares.astype(problem.demands.dtype))
    value = objective.sign * objective.value(problem, shares)
    if prices is None:
        prices, bound = jnp.zeros_like(problem.capacities), jnp.full_like(value, -jnp.inf)
    else:
        bound = objective.sign * objective.bound(problem, prices)
    return Solution(shares, problem.loads(shares), value, prices, bound)


@cached_jit(static=1)
def assess(
    objective: Objective, batch: Batch, shares: jax.Array, prices: jax.Array | None = None
) -> Solution:
    """`assess_one` over a batch. It is exact under `jax.enable_x64`."""
    return batch.map(functools.partial(assess_one, objective), shares, prices)


@cached_jit(static=1)
def assess_rescaled(
    objective: Objective, batch: Batch, shares: jax.Array, totals: jax.Array
) -> Solution:
    """One set of [K, P] shares, scaled up over each pair's live tunnels to these [P] totals.

    A pair whose live tunnels have no share at all splits evenly over them.
    """

    def one(problem: Problem) -> Solution:
        return assess_one(objective, problem, MLU.feasible(problem, shares) * totals[None])

    return batch.map(one)
