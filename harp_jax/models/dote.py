"""DOTE (Perry et al., NSDI 2023): an MLP from one network's demands to its shares."""

import dataclasses
import functools
import json
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from harp_jax.errors import InputError
from harp_jax.files import digest
from harp_jax.models.base import ModelConfig, Output, Recipe, check_k
from harp_jax.models.layers import with_slots
from harp_jax.objectives import BY_NAME
from harp_jax.problem import Problem, ratio
from harp_jax.tunnels.operators import take
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.table import Sizes, padded_to

MAX_WEIGHTS = 500_000_000

_Dense = functools.partial(nn.Dense, precision="highest")
_WIDTH = 128


class Order(NamedTuple):
    """The model lists pairs by their nodes' names, so the order of a file does not matter."""

    rows: jax.Array  # [pairs] Each one's place in a `Table`.
    ranks: jax.Array  # [P] The reverse.


@dataclasses.dataclass(frozen=True)
class DoteConfig(ModelConfig):
    """Its weights serve one network and K. It sees no capacity, and so no failure.

    Attributes:
        window: How many earlier matrices it reads. With 0 it reads the one that it routes, as
            the HARP paper runs it.
        hidden_layers: Each is 128 wide.
        k: Tunnels for each pair. Training fills in this and the next two.
        pairs: How many pairs have tunnels.
        network: A digest of their names, and the links'.
    """

    window: int = 12
    hidden_layers: int = 4
    k: int | None = None
    pairs: int | None = None
    network: str | None = None

    name: ClassVar = "dote"
    least_sizes: ClassVar = {"window": 0, "hidden_layers": 1}
    batches_well: ClassVar = True

    @property
    def recipe(self) -> Recipe:
        return Recipe(learning_rate=1e-3)

    @property
    def memory(self) -> int:
        return self.window

    def fitted_to(self, tunnels: Tunnels) -> Self:
        network = tunnels.network
        names = json.dumps([sorted(network.nodes), sorted(network.links)]).encode()
        pairs = network.name_ranks[tunnels.pairs[_by_name(tunnels)]].astype("<i4")
        identity = digest([np.frombuffer(names, np.uint8), pairs])
        if self.network not in (None, identity):
            raise InputError(
                "this dote model is for another network, or other pairs of its nodes; "
                "train one for each, or choose another model"
            )
        check_k(self.name, self.k, tunnels)
        weights = _WIDTH * tunnels.num_pairs * (max(self.window, 1) + tunnels.k)
        if weights > MAX_WEIGHTS:
            raise InputError(
                f"dote would have {weights:,} weights here, past the limit of {MAX_WEIGHTS:,}; "
                "lower --window or --k, or choose another model"
            )
        return dataclasses.replace(self, k=tunnels.k, pairs=tunnels.num_pairs, network=identity)

    def init(self, key: jax.Array) -> Any:
        return Dote(self).init(key, jnp.zeros((max(self.window, 1), self.pairs), jnp.float32))

    def layout(self, tunnels: Tunnels, sizes: Sizes) -> Order:
        rows = _by_name(tunnels).astype(np.int32)
        ranks = padded_to(rows.argsort().astype(np.int32), sizes.pairs, len(rows))
        return Order(*jax.device_put([rows, ranks]))

    def solve(self, params: Any, encoding: tuple[Any, Any], problem: Problem) -> Output:
        objective, (rows, ranks) = BY_NAME[self.objective], encoding[1]
        demands = problem.demands[None] if problem.past is None else problem.past
        demands = demands[:, rows]
        if objective.may_drop_demand:
            unit = problem.capacities.max() / len(rows) ** 0.5
        else:
            unit = demands.mean()
        output: Any = Dote(self).apply(params, ratio(demands, unit).astype(jnp.float32))
        weights = with_slots(take(output.T, ranks).T, problem.table.shape[0])
        # What a dead tunnel would have carried goes to the live ones, in proportion.
        live = jnp.where(problem.live, weights + 1e-12, 0)
        shares = ratio(live, live.sum(0, keepdims=True))
        if not objective.may_drop_demand:
            return Output(shares)
        admitted = jnp.minimum(jnp.where(problem.table.hops > 0, weights, 0).sum(0), 1)
        return Output(objective.feasible(problem, shares * admitted[None]))


class Dote(nn.Module):
    """[window, pairs] demands -> [k, pairs] weights between 0 and 1."""

    config: DoteConfig

    @nn.compact
    def __call__(self, demands: jax.Array) -> jax.Array:
        x, pairs = demands.ravel(), demands.shape[1]
        for index in range(self.config.hidden_layers):
            x = nn.relu(_Dense(_WIDTH, name=f"hidden_{index}")(x))
        return nn.sigmoid(_Dense((self.config.k or 1) * pairs, name="output")(x)).reshape(-1, pairs)


def _by_name(tunnels: Tunnels) -> np.ndarray:
    return np.lexsort(tunnels.network.name_ranks[tunnels.pairs].T[::-1])
