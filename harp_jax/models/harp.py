"""HARP as published: a GCN, a set transformer, MLP1 and the recurrent adjustment unit (RAU)."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct

from harp_jax.models.attention import TunnelEncoder
from harp_jax.models.base import ModelConfig, Output, single_link
from harp_jax.models.blocks import Blocks, build_blocks
from harp_jax.models.gcn import LinkEncoder, Wiring, build_wiring
from harp_jax.models.layers import Scorer, softmax_shares
from harp_jax.objectives import BY_NAME, Objective
from harp_jax.problem import Problem, ratio
from harp_jax.tunnels.operators import bottleneck
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.table import Sizes

_LARGEST_CAPACITY = 10


@dataclasses.dataclass(frozen=True)
class HarpConfig(ModelConfig):
    """The `paper` preset. The default sizes are the authors'."""

    gcn_layers: int = 3
    attention_layers: int = 2
    hidden_layers: int = 2
    rau_steps: int = 7

    name: ClassVar = "harp"
    preset: ClassVar = "paper"
    encodes: ClassVar = True
    least_sizes: ClassVar = {
        "gcn_layers": 1,
        "attention_layers": 1,
        "hidden_layers": 1,
        "rau_steps": 0,
    }

    def init(self, key: jax.Array) -> Any:
        wiring, problem = single_link()
        index = problem.table.base
        return Harp(self).init(key, Layout(wiring, Blocks((index[None],), index)), problem)

    def layout(self, tunnels: Tunnels, sizes: Sizes) -> "Layout":
        return Layout(build_wiring(tunnels.network, sizes), build_blocks(tunnels, sizes))

    def encode(self, params: Any, layout: "Layout", network: Problem) -> tuple[Any, Any]:
        capacities = model_capacities(network.capacities)
        encoding: Any = Harp(self).apply(params, layout, capacities, method=Harp.encode)
        return encoding.tokens, encoding.replace(tokens=None)

    def solve(self, params: Any, encoding: tuple[Any, Any], problem: Problem) -> Output:
        tokens, rest = encoding
        problem = model_problem(BY_NAME[self.objective], problem)
        shares: Any = Harp(self).apply(
            params, rest.replace(tokens=tokens), problem, method=Harp.split
        )
        return Output(shares)


class Layout(NamedTuple):
    """What HARP needs to know of a network and its tunnels, besides their `Table`."""

    wiring: Wiring
    blocks: Blocks


def build_layout(tunnels: Tunnels, config: ModelConfig | None = None) -> Any:
    """What a model, by default the `paper` preset, needs besides the tunnels' `Table`."""
    return (config or HarpConfig()).layout(tunnels, Sizes.fitting([tunnels]))


class Encoding(struct.PyTreeNode):
    """All that depends on capacities and tunnels but not on demands."""

    tokens: jax.Array  # [tokens, features] Each tunnel's CLS output, then one for each link.
    first_token: jax.Array  # [K, P]
    priority: jax.Array  # [E] Decides ties for bottleneck, whatever the order of links.
    stride: int = struct.field(pytree_node=False)

    def token(self, position: jax.Array | int) -> jax.Array:
        """[K * P, features] Each tunnel's token at its position: 0 for CLS, then its links."""
        rows = self.first_token + position * self.stride
        return self.tokens.at[rows.ravel()].get(mode="promise_in_bounds")


class Harp(nn.Module):
    """Splits each demand over its tunnels. One set of weights serves any network and K.

    `encode` is the slow part, and needs to run again only when capacities or tunnels change.
    """

    config: HarpConfig = HarpConfig()

    def setup(self) -> None:
        self.gcn = LinkEncoder(self.config.gcn_layers)
        self.attention = TunnelEncoder(self.config.attention_layers)
        self.mlp1 = Scorer(self.config.hidden_layers)
        self.rau = Scorer(self.config.hidden_layers)

    def __call__(self, layout: Layout, problem: Problem) -> jax.Array:
        return self.split(self.encode(layout, problem.capacities), problem)

    def encode(self, layout: Layout, capacities: jax.Array) -> Encoding:
        wiring = layout.wiring
        in_degree = wiring.into_nodes((capacities > 0).astype(capacities.dtype))
        nodes = jnp.stack([in_degree, wiring.out_of_nodes(capacities)])
        links = self.gcn(wiring, nodes, capacities)
        tokens = self.attention(layout.blocks, links)
        return Encoding(tokens, layout.blocks.first_token, links.sum(0), layout.blocks.lanes)

    def split(self, encoding: Encoding, problem: Problem) -> jax.Array:
        """[K, P] Feasible shares."""
        objective = BY_NAME[self.config.objective]
        shape = problem.table.shape
        demands = jnp.broadcast_to(problem.demands[None], shape).ravel()

        def to_shares(logits: jax.Array) -> jax.Array:
            return softmax_shares(logits.reshape(shape), problem.live, objective.may_drop_demand)

        def adjust(rau: Scorer, logits: jax.Array, _: None) -> tuple[jax.Array, None]:
            utilization = problem.utilization(to_shares(logits))
            worst = bottleneck(problem.table, utilization, encoding.priority)
            link = encoding.token(1 + worst.position)
            return logits + rau(link, worst.value.ravel(), utilization.max(), demands), None

        logits = self.mlp1(encoding.token(0), demands)
        logits, _ = nn.scan(
            adjust,
            variable_broadcast="params",
            split_rngs={"params": False},
            length=self.config.rau_steps,
        )(self.rau, logits, None)
        shares = to_shares(logits)
        return objective.feasible(problem, shares) if objective.may_drop_demand else shares


def init_weights(config: ModelConfig, key: jax.Array) -> Any:
    return config.init(key)


def model_capacities(capacities: jax.Array) -> jax.Array:
    """The published network reads raw numbers, so it is always given them in the same unit."""
    return (_LARGEST_CAPACITY * ratio(capacities, capacities.max())).astype(jnp.float32)


def model_problem(objective: Objective, problem: Problem) -> Problem:
    """The problem in the units that models are trained in, whatever the user's."""
    demands = _LARGEST_CAPACITY * ratio(problem.demands, problem.capacities.max())
    if not objective.may_drop_demand:
        # Only proportions matter to the MLU, so quiet and busy hours may look alike.
        mlu = problem.utilization(problem.roomy_shares).max()
        demands = ratio(demands, mlu)
    capacities = model_capacities(problem.capacities)
    return problem.replace(capacities=capacities, demands=demands.astype(jnp.float32))
