"""The `transfer` preset: HARP with unit-free inputs, set attention and a RAU that sets prices."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from harp_jax.models import gauges
from harp_jax.models.base import ModelConfig, Output, Recipe, single_link
from harp_jax.models.gauges import Traffic
from harp_jax.models.gcn import Wiring, build_wiring
from harp_jax.models.layers import Linear, matmul, safe_log, softmax_shares
from harp_jax.models.outset import Outset, Start
from harp_jax.models.pricing import Certificate, Memory, Tolls, TollStep
from harp_jax.objectives import BY_NAME
from harp_jax.options import ADDITIONS, check_choice
from harp_jax.problem import Problem, cast, ratio
from harp_jax.tunnels.operators import cost, peak
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.table import Sizes

_CLOCK_KNOTS = 6
_TOLL_GROWTH, _LAST_SHARPNESS = 0.02, 25
# Gradients through many steps of an optimiser explode, so each step passes on only this much.
_GRADIENT_DECAY = 0.9


@dataclasses.dataclass(frozen=True)
class TransferConfig(ModelConfig):
    """The `transfer` preset. The default sizes are those of the packaged weights.

    Attributes:
        gcn_layers: 0 leaves the graph convolution out.
        width: Of each link's state.
        rau_steps: No weight depends on it.
        without: Additions to leave out, for an ablation.
    """

    gcn_layers: int = 2
    width: int = 24
    rau_steps: int = 16
    without: tuple[str, ...] = ()

    name: ClassVar = "harp"
    preset: ClassVar = "transfer"
    least_sizes: ClassVar = {"gcn_layers": 0, "width": 1, "rau_steps": 0}

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.without:
            check_choice("addition", name, ADDITIONS)
        object.__setattr__(self, "without", tuple(sorted(self.without)))

    @property
    def recipe(self) -> Recipe:
        return Recipe("soap", gradient_limit=0.1)

    def init(self, key: jax.Array) -> Any:
        return TransferHarp(self).init(key, *single_link())

    def layout(self, tunnels: Tunnels, sizes: Sizes) -> Wiring:
        return build_wiring(tunnels.network, sizes)

    def solve(self, params: Any, encoding: tuple[Any, Any], problem: Problem) -> Output:
        output: Any = TransferHarp(self).apply(params, encoding[1], problem)
        return output

    def loss(
        self,
        params: Any,
        encoding: tuple[Any, Any],
        seen: Problem,
        actual: Problem | None,
        key: jax.Array,
    ) -> jax.Array:
        """Needs no optimum. Late steps count too, and so does the bound that the prices prove."""
        if actual is not None or not self.rau_steps:
            return self.score(params, encoding, seen, actual)
        objective = BY_NAME[self.objective]
        result: Any = TransferHarp(self).apply(params, encoding[1], seen, method="unroll")
        (shares, prices), merits = result
        late = np.linspace(0, 1, self.rau_steps + 1)[1:] ** 8
        on_the_way = matmul(jnp.asarray(late / late.sum()), merits.mean(1))
        if objective.may_drop_demand:
            on_the_way *= jax.lax.stop_gradient(0.3 / (objective.value(seen, shares) + 1e-12))
        proof = objective.sign * safe_log(objective.bound(seen, prices))
        return 0.5 * objective.loss(seen, shares) + on_the_way - 0.3 * proof


class _Step(NamedTuple):
    """What one step of the RAU hands to the next."""

    hidden: jax.Array  # [width, E]
    tolls: Tolls
    now: Traffic
    before: Traffic
    bound: jax.Array
    best_bound: jax.Array
    kept: Traffic
    shares: jax.Array  # [K, P] Those that give `kept`: the best mix of all steps so far.


class TransferHarp(nn.Module):
    """Routes a problem in any unit. One set of weights serves any network and K."""

    config: TransferConfig = TransferConfig()

    def __call__(self, wiring: Wiring, problem: Problem) -> Output:
        """Feasible shares, and prices."""
        return self.unroll(wiring, problem)[0]

    @nn.compact
    def unroll(self, wiring: Wiring, problem: Problem) -> tuple[Output, jax.Array]:
        """Also returns the [steps, 2] merit of each step's own shares, and of the best mix."""
        config, objective = self.config, BY_NAME[self.config.objective]
        flows, problem = objective.may_drop_demand, cast(objective.normalized(problem), jnp.float32)
        attends = "attention" not in config.without
        first = Outset(config.gcn_layers, config.width, attends, flows, name="outset")(
            wiring, problem
        )
        clocks = jnp.asarray(_clocks(config.rau_steps))
        # Under max_flow a unit of traffic is worth `sharpness` in tolls, which grows step by step.
        pace = jnp.exp(3 * Linear(1, scale=1e-4, name="pace")(clocks.T)[0])
        sharpness = jnp.cumsum(pace) * _LAST_SHARPNESS / len(pace) if flows else 1 + 0 * pace

        def respond(toll: jax.Array, sharpness: jax.Array) -> tuple[jax.Array, Traffic, jax.Array]:
            prices = toll / sharpness
            paid = (peak if "prices" in config.without else cost)(problem.table, prices)
            logits = first.logits + sharpness * first.gain[None] * (flows - paid)
            shares = softmax_shares(logits, problem.live, flows)
            admitted = objective.value(problem, shares) if flows else jnp.float32(1)
            bound = objective.bound(problem, 0 * prices if "bound" in config.without else prices)
            return shares, Traffic(problem.utilization(shares), admitted), bound

        def read(step: _Step) -> gauges.Reading:
            traffics, bounds = (step.now, step.before, step.kept), (step.bound, step.best_bound)
            return gauges.read(objective, problem, traffics, step.tolls, bounds)

        def adjust(rau: _Rau, step: _Step, moment: Any) -> tuple[_Step, jax.Array]:
            clock, was, sharpness = moment
            step = _Step._make(jax.tree.map(_decay_gradient, step[:4]) + step[4:])
            growth = sharpness / was - 1 if flows else jnp.float32(_TOLL_GROWTH)
            hidden, tolls = rau(step, read(step), first, clock, growth)
            shares, now, bound = respond(tolls.level, sharpness)
            mix = jnp.ones((), jnp.float32)
            if "mixing" not in config.without:
                mix = gauges.best_mix(objective, problem, step.kept, now)
            kept, shares = jax.tree.map(
                lambda old, new: old + mix * (new - old), (step.kept, step.shares), (now, shares)
            )
            best_bound = (jnp.minimum if flows else jnp.maximum)(step.best_bound, bound)
            merits = jnp.stack([gauges.merit(objective, problem, x) for x in (now, kept)])
            return _Step(hidden, tolls, now, step.now, bound, best_bound, kept, shares), merits

        shares, now, bound = respond(first.toll, sharpness[0])
        tolls = Tolls(first.toll, 0 * first.toll, 0 * first.toll)
        step, merits = nn.scan(adjust, variable_broadcast="params", split_rngs={"params": False})(
            _Rau(name="rau"),
            _Step(first.hidden, tolls, now, now, bound, bound, now, shares),
            (clocks[1:], sharpness[:-1], sharpness[1:]),
        )
        states = Memory(name="review")(step.hidden, first.links, read(step), clocks[-1])
        prices = Certificate(name="certificate")(states, step.tolls) / sharpness[-1]
        shares = _fitted(problem, step.shares, step.kept.utilization) if flows else step.shares
        prices = prices if flows else ratio(prices, prices.max())
        return Output(shares, jnp.where(jnp.isfinite(prices), prices, 0)), merits


class _Rau(nn.Module):
    @nn.compact
    def __call__(
        self,
        step: _Step,
        reading: gauges.Reading,
        first: Start,
        clock: jax.Array,
        growth: jax.Array,
    ) -> tuple[jax.Array, Tolls]:
        states = Memory(name="memory")(step.hidden, first.links, reading, clock)
        return states[0], TollStep(name="toll")(
            states, reading, step.tolls, first.stiffness, growth
        )


def _fitted(problem: Problem, shares: jax.Array, utilization: jax.Array) -> jax.Array:
    """Scales each tunnel, down or up, by what would just fill its busiest link."""
    shares /= jnp.maximum(peak(problem.table, utilization), 0.5)
    return shares / jnp.maximum(shares.sum(0, keepdims=True), 1)


def _clocks(steps: int) -> np.ndarray:
    """[steps + 1, knots + 1] How far along each step is, and whether it is the last."""
    progress = np.linspace(0, _CLOCK_KNOTS - 1, steps + 1)[:, None]
    near = np.maximum(1 - abs(progress - np.arange(_CLOCK_KNOTS)), 0)
    return np.column_stack([near, np.arange(steps + 1) == steps]).astype(np.float32)


def _decay_gradient(x: jax.Array) -> jax.Array:
    fixed = jax.lax.stop_gradient(x)
    return fixed + _GRADIENT_DECAY * (x - fixed)
