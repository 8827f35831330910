"""Teal and FlowAttune: one network over links and tunnels, with two ways to aggregate."""

import abc
import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from harp_jax.models.aggregation import Features, attend, convolve
from harp_jax.models.base import ModelConfig, Output, Recipe, check_k, single_link
from harp_jax.models.coma import LARGEST_ACTION, coma_loss
from harp_jax.models.layers import Linear, softmax_shares, with_slots
from harp_jax.objectives import BY_NAME
from harp_jax.options import ACTIVATIONS, LEARNING_RULES, check_choice
from harp_jax.problem import Problem, cast, ratio
from harp_jax.solvers.admm import admm, rounded
from harp_jax.tunnels.crossings import Crossings, build_crossings
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.table import Sizes

_LARGE_NETWORK = 100
_ADMM_STRIDE = 1 / 12
# Without it every pair soon settles on its first tunnel, where no gradient is left.
_LOGIT_PENALTY = 1e-4
_xavier = functools.partial(Linear, scale=1.0)


class Layout(NamedTuple):
    crossings: Crossings | None
    admm_steps: Any


@dataclasses.dataclass(frozen=True)
class FlowGnnConfig(ModelConfig):
    """What Teal and FlowAttune share. Their weights serve any network, but only one K.

    Attributes:
        layers: Layer `i` is `i` features wide.
        learning: `direct` follows the objective's own gradient; `coma` is the published rule.
        samples: How many alternatives COMA weighs each action against.
        admm_steps: Under `max_flow`. By default 2 below 100 nodes, and else 5.
        headroom: Not in the papers: a link starts as how far its capacity is above the load that
            first tunnels would put on it. A mean over its tunnels cannot tell that.
        k: Tunnels for each pair. Training fills it in.
    """

    layers: int = 6
    learning: str = "direct"
    samples: int = 5
    admm_steps: int | None = None
    headroom: bool = False
    k: int | None = None

    least_sizes: ClassVar = {"layers": 1, "samples": 1, "admm_steps": 0}

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("way of learning", self.learning, LEARNING_RULES)

    @property
    def recipe(self) -> Recipe:
        if self.learning == "coma":
            return Recipe(batch_size=20, learning_rate=1e-4, decays=False, epochs=1_000)
        return Recipe("soap", steps=1_000, batch_size=2, learning_rate=1e-2)

    @abc.abstractmethod
    def aggregation(self, name: str) -> nn.Module:
        """A layer's first half: from a problem, its crossings and `Features` to new ones."""

    def fitted_to(self, tunnels: Tunnels) -> Self:
        check_k(self.name, self.k, tunnels)
        return dataclasses.replace(self, k=tunnels.k)

    def init(self, key: jax.Array) -> Any:
        index = jnp.zeros((1, 1), jnp.uint32)
        crossings = Crossings(index, index, index, index[None])
        return FlowGnn(self).init(key, single_link()[1], crossings)

    def admm_steps_for(self, tunnels: Tunnels) -> int:
        usual = 2 if tunnels.network.num_nodes < _LARGE_NETWORK else 5
        return usual if self.admm_steps is None else self.admm_steps

    def layout(self, tunnels: Tunnels, sizes: Sizes) -> Layout:
        return Layout(build_crossings(tunnels, sizes), np.int32(self.admm_steps_for(tunnels)))

    def solve(self, params: Any, encoding: tuple[Any, Any], problem: Problem) -> Output:
        crossings, steps = encoding[1]
        problem = self._in_own_unit(problem)
        shares = self.shares(problem, self._logits(params, crossings, problem))
        if not BY_NAME[self.objective].may_drop_demand:
            return Output(shares)
        if self.admm_steps != 0:
            flows = admm(problem, crossings, shares * problem.demands[None], steps)
            shares = jnp.where(problem.demands > 0, ratio(flows, problem.demands[None]), shares)
        return Output(rounded(problem, shares))

    def loss(
        self,
        params: Any,
        encoding: tuple[Any, Any],
        seen: Problem,
        actual: Problem | None,
        key: jax.Array,
    ) -> jax.Array:
        """As published, training sees no ADMM."""
        objective, problem = BY_NAME[self.objective], self._in_own_unit(seen)
        logits = self._logits(params, encoding[1].crossings, problem)
        problem = problem if actual is None else self._in_own_unit(actual)
        if self.learning == "coma":
            to_shares = functools.partial(self.shares, problem)
            return coma_loss(objective, problem, logits, to_shares, self.samples, key)
        shares = self.shares(problem, logits)
        value = objective.loss(
            problem, rounded(problem, shares) if objective.may_drop_demand else shares
        )
        return value + _LOGIT_PENALTY * _mean(jnp.where(problem.live, logits, 0) ** 2)

    def shares(self, problem: Problem, logits: jax.Array) -> jax.Array:
        """[K, P] They may overload a link."""
        logits = jnp.clip(logits, -LARGEST_ACTION, LARGEST_ACTION)
        return softmax_shares(logits, problem.live, BY_NAME[self.objective].may_drop_demand)

    def _in_own_unit(self, problem: Problem) -> Problem:
        """ADMM moves a flow by about one unit over its hops: here, a set part of a demand."""
        hops = jnp.where(problem.live, problem.table.hops, 0).astype(problem.demands.dtype)
        unit = _ADMM_STRIDE * _mean(problem.demands) * _mean(hops)
        return cast(problem.in_units(unit, unit), jnp.float32)

    def _logits(self, params: Any, crossings: Crossings, problem: Problem) -> Any:
        """Capacities can be thousands of times the demands, so each gets a scale of its own."""
        level = ratio(1, _mean(problem.demands))
        if BY_NAME[self.objective].may_drop_demand:
            hops = jnp.where(problem.live, problem.table.hops, 2**20).min(0)
            level *= ratio((problem.demands * hops).sum(), problem.capacities.sum())
        links = ratio(problem.capacities, _mean(problem.capacities))
        if self.headroom:
            load = problem.utilization(problem.live & (problem.live.cumsum(0) == 1))
            load = load if BY_NAME[self.objective].may_drop_demand else ratio(2 * load, load.max())
            links = 4 * (1 - load) / (1 + load)
        scaled = problem.replace(capacities=links, demands=problem.demands * level)
        return FlowGnn(self).apply(params, scaled, crossings)


@dataclasses.dataclass(frozen=True)
class TealConfig(FlowGnnConfig):
    """Teal (Xu et al., SIGCOMM 2023)."""

    name: ClassVar = "teal"

    def aggregation(self, name: str) -> nn.Module:
        return _Convolution(name=name)

    def layout(self, tunnels: Tunnels, sizes: Sizes) -> Layout:
        repairs = BY_NAME[self.objective].may_drop_demand
        return super().layout(tunnels, sizes) if repairs else Layout(None, np.int32(0))


@dataclasses.dataclass(frozen=True)
class FlowAttuneConfig(FlowGnnConfig):
    """FlowAttune (Marouani et al., WiMob 2024). The paper leaves these open.

    Attributes:
        heads: Their results are averaged.
        activation: What follows attention: `none`, `elu`, `tanh` or `sigmoid`.
        self_loops: Whether a link or tunnel also attends to itself.
    """

    heads: int = 1
    activation: str = "elu"
    self_loops: bool = True

    name: ClassVar = "flowattune"
    least_sizes: ClassVar = FlowGnnConfig.least_sizes | {"heads": 1}

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("activation", self.activation, ACTIVATIONS)

    def aggregation(self, name: str) -> nn.Module:
        return _Attention(self, name=name)


class FlowGnn(nn.Module):
    """[K, P] logits. Links start as their capacity, and tunnels as their demand."""

    config: FlowGnnConfig

    @nn.compact
    def __call__(self, problem: Problem, crossings: Crossings | None = None) -> jax.Array:
        slots, pairs = problem.table.shape
        k, live = self.config.k or slots, problem.live[None]
        first = Features(problem.capacities[None], jnp.where(live, problem.demands[None, None], 0))

        def per_pair(tunnels: jax.Array, width: int, name: str) -> jax.Array:
            joined = with_slots(jnp.where(live, tunnels, 0), k).reshape(-1, pairs)
            mixed = _xavier(width * k, name=name)(joined)
            return with_slots(mixed.reshape(width, k, pairs), slots)

        features = first
        for index in range(self.config.layers):
            links, tunnels = self.config.aggregation(f"graph_{index}")(problem, crossings, features)
            mixed = Features(links, per_pair(tunnels, index + 1, f"pair_{index}"))
            features = jax.tree.map(lambda *parts: jnp.concatenate(parts), mixed, first)
        return per_pair(features.tunnels, 1, "policy")[0]


class _Convolution(nn.Module):
    @nn.compact
    def __call__(self, problem: Problem, _: None, features: Features) -> Features:
        return convolve(problem, _mapped(_xavier(len(features.links), name="map"), features))


class _Attention(nn.Module):
    config: FlowAttuneConfig

    @nn.compact
    def __call__(self, problem: Problem, crossings: Crossings, features: Features) -> Features:
        config, width, heads = self.config, len(features.links), []
        features = features._replace(tunnels=crossings.dealt(features.tunnels))
        for head in range(config.heads):
            mapped = _mapped(_xavier(width, name=f"map_{head}"), features)
            weight = self.param(
                f"score_{head}", nn.initializers.xavier_uniform(), (2, width), jnp.float32
            )
            heads.append(attend(problem, crossings, mapped, weight, config.self_loops))
        activation = (
            (lambda x: x) if config.activation == "none" else getattr(nn, config.activation)
        )
        links, tunnels = jax.tree.map(lambda *each: activation(sum(each) / len(each)), *heads)
        return Features(links, crossings.collected(tunnels))


def _mapped(linear: Linear, features: Features) -> Features:
    return jax.tree.map(lambda x: linear(x.reshape(len(x), -1)).reshape(x.shape), features)


def _mean(values: jax.Array) -> jax.Array:
    """Of those above 0, so that padding does not count."""
    return ratio(values.sum(), (values > 0).sum(dtype=values.dtype))
