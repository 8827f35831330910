"""Primal-dual hybrid gradient (PDHG) with restarts, over `loads` and `cost` alone.

Each tunnel and each link has a step size of its own. For any positive `mobility` m of tunnels and
`weight` w of links, the steps

    tau = m / cost(w)        sigma = w / loads(demand m)

are short enough to converge, by the Cauchy-Schwarz inequality, so no norm has to be estimated. They
are best where m and w match how far each share and price still has to move. Every restart
therefore draws them towards the distances just moved: shares that have settled and links that are
idle then stop holding the others back.
"""

import abc
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from harp_jax.backends import on_cpu
from harp_jax.problem import Problem, ratio
from harp_jax.tunnels.operators import cost

STEPS_PER_CHECK = 4
_LEAST_EPOCH = 8


class Answer(NamedTuple):
    """Feasible shares, and prices that prove how far their value can be from the least."""

    shares: jax.Array  # [K, P]
    prices: jax.Array  # [E]
    value: jax.Array
    bound: jax.Array


class Program(struct.PyTreeNode):
    """Minimise the cost of the tunnels used plus a convex cost of each link's load."""

    problem: Problem

    @abc.abstractmethod
    def start(self, shares: jax.Array, prices: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A first point near these shares and prices. All zeros stand for no guess."""

    @abc.abstractmethod
    def move_shares(self, shares: jax.Array, paid: jax.Array, steps: jax.Array) -> jax.Array:
        """The projected gradient step, where `paid` is the price of each tunnel."""

    @abc.abstractmethod
    def move_prices(self, prices: jax.Array, steps: jax.Array) -> jax.Array:
        """The proximal step of the conjugate of the links' cost."""

    @abc.abstractmethod
    def score(self, shares: jax.Array, prices: jax.Array, loads: jax.Array) -> Answer:
        """What the result of a step is worth, once it has been made feasible."""

    @abc.abstractmethod
    def price_scale(self, prices: jax.Array) -> jax.Array:
        """[E] Roughly how far prices will move from this start."""


class Point(NamedTuple):
    shares: jax.Array  # [K, P]
    prices: jax.Array  # [E]
    loads: jax.Array  # [E] Kept beside the shares, which saves one `loads` a step.


class Steps(NamedTuple):
    mobility: jax.Array  # [K, P]
    weight: jax.Array  # [E]
    tau: jax.Array  # [K, P]
    sigma: jax.Array  # [E]
    balance: jax.Array  # Divides tau and multiplies sigma.


class State(NamedTuple):
    point: Point
    anchor: Point
    steps: Steps
    best: Answer
    iterations: jax.Array
    since_restart: jax.Array


class Goal(NamedTuple):
    """When to stop: at a relative gap, or once the optimum is known to be low or high."""

    gap: jax.typing.ArrayLike
    good_value: jax.typing.ArrayLike = -jnp.inf
    hopeless_bound: jax.typing.ArrayLike = jnp.inf

    def reached(self, value: Any, bound: Any) -> Any:
        """Takes JAX or NumPy arrays. An infinite gap is reached at once."""
        apart = (value - bound) / self.gap
        close = (apart <= abs(value)) & (apart <= abs(bound))
        return close | (value <= self.good_value) | (bound > self.hopeless_bound)


def init(program: Program, shares: jax.Array, prices: jax.Array) -> State:
    """Starts from any shares and prices. All zeros stand for no guess."""
    problem = program.problem
    shares, prices = program.start(shares, prices)
    point = Point(shares, prices, problem.loads(shares))
    mobility = jnp.sqrt(problem.roominess)
    steps = _steps(problem, mobility, _prior_weight(problem))
    balance = ratio(*_distances(problem, steps, problem.even_shares, program.price_scale(prices)))
    steps = steps._replace(balance=jnp.where(balance > 0, balance, 1))
    return State(point, point, steps, program.score(*point), jnp.int32(0), jnp.int32(0))


def trusting(problem: Problem, state: State) -> State:
    """Fits the first steps to a start that is nearly optimal."""
    (shares, prices, _), old = state.point, state.steps
    unsettled = jnp.maximum(shares * (1 - shares), 0)
    steps = _steps(
        problem,
        jnp.sqrt(old.mobility * (_per_traffic(problem, unsettled) + 0.2)),
        _prior_weight(problem) * (_per_prior(problem, prices) + 0.3),
    )
    distances = _distances(problem, steps, unsettled + 0.01 * problem.even_shares, prices)
    steps = steps._replace(balance=1.5 * ratio(*distances))
    return state._replace(
        steps=jax.tree.map(functools.partial(jnp.where, steps.balance > 0), steps, old)
    )


def advance(program: Program, state: State, goal: Goal, limit: jax.typing.ArrayLike) -> State:
    """Iterates until `state.best` reaches the goal, or `state.iterations` the limit."""

    def unfinished(state: State) -> jax.Array:
        finite = jnp.isfinite(state.point.prices).all()
        return (
            ~goal.reached(state.best.value, state.best.bound) & (state.iterations < limit) & finite
        )

    def iterate(state: State) -> State:
        tau, sigma = state.steps.tau / state.steps.balance, state.steps.sigma * state.steps.balance

        def halpern(count: jax.Array, points: tuple[Point, Point]) -> tuple[Point, Point]:
            point, _ = points
            result = _step(program, point, tau, sigma)
            pull = 1 / (state.since_restart + count + 2).astype(tau.dtype)
            reflected = jax.tree.map(
                lambda new, old, anchor: (1 - pull) * (2 * new - old) + pull * anchor,
                *(result, point, state.anchor),
            )
            return reflected, result

        point, result = jax.lax.fori_loop(
            0, STEPS_PER_CHECK, halpern, (state.point, state.point), unroll=not on_cpu()
        )
        state = state._replace(
            point=point,
            best=better(state.best, program.score(*result)),
            iterations=state.iterations + STEPS_PER_CHECK,
            since_restart=state.since_restart + STEPS_PER_CHECK,
        )
        due = state.since_restart >= jnp.maximum(_LEAST_EPOCH, state.iterations // 5)
        return jax.lax.cond(due, lambda: _restart(program.problem, state, result), lambda: state)

    return jax.lax.while_loop(unfinished, iterate, state)


def better(old: Answer, new: Answer) -> Answer:
    """The better value and the better bound. A new one that is NaN is never better."""
    lower, higher = new.value < old.value, new.bound > old.bound
    return jax.tree.map(jnp.where, Answer(lower, higher, lower, higher), new, old)


def _step(program: Program, point: Point, tau: jax.Array, sigma: jax.Array) -> Point:
    shares = program.move_shares(point.shares, cost(program.problem.table, point.prices), tau)
    loads = program.problem.loads(shares)
    prices = program.move_prices(point.prices + sigma * (2 * loads - point.loads), sigma)
    return Point(shares, prices, loads)


def _prior_weight(problem: Problem) -> jax.Array:
    return ratio(1, problem.capacities) ** 0.7


def _per_traffic(problem: Problem, values: jax.Array) -> jax.Array:
    """[K, P] Scaled to a mean of 1, with each tunnel weighted by its pair's demand."""
    traffic = problem.demands[None] * problem.live
    return ratio(values * traffic.sum(), (values * traffic).sum())


def _per_prior(problem: Problem, prices: jax.Array) -> jax.Array:
    """[E] Over the prior weights, and scaled to a mean of 1."""
    prices = ratio(prices, _prior_weight(problem))
    return ratio(prices * (problem.capacities > 0).sum(), prices.sum())


def _steps(problem: Problem, mobility: jax.Array, weight: jax.Array) -> Steps:
    weight = ratio(weight, weight.max())
    reach = problem.loads(mobility)
    # A link that no demand can cross would have an infinite step.
    least_reach = jnp.where(reach > 0, reach, jnp.inf).min()
    sigma = ratio(weight, jnp.maximum(reach, least_reach))
    tau = ratio(mobility, cost(problem.table, weight))
    return Steps(mobility, weight, tau, sigma, jnp.ones((), tau.dtype))


def _distances(
    problem: Problem, steps: Steps, shares: jax.Array, prices: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The lengths of a change of prices and of shares, in the norms that the steps define."""
    primal = (problem.demands * ratio(shares**2, steps.tau).sum(0)).sum()
    return jnp.sqrt(ratio(prices**2, steps.sigma).sum()), jnp.sqrt(primal)


def _restart(problem: Problem, state: State, point: Point) -> State:
    """Anchors at the last result, and fits the steps to the distances moved since the last time."""
    old, prior = state.steps, _prior_weight(problem)
    moved, repriced = (
        abs(now - then) for now, then in zip(point[:2], state.anchor[:2], strict=True)
    )

    # What has not moved may yet: shares inside their range, and prices above zero, most of all.
    inside = jnp.maximum(point.shares * (1 - point.shares), 0)
    unsettled = _per_traffic(problem, moved + 0.3 * inside)
    pricey = _per_prior(problem, repriced + 0.3 * point.prices)
    steps = _steps(
        problem,
        jnp.sqrt(old.mobility * (unsettled + 0.05)),
        jnp.sqrt(old.weight * prior * (pricey + 0.1)),
    )

    before, after = (ratio(*_distances(problem, each, moved, repriced)) for each in (old, steps))
    # The geometric mean of the old balance, carried over to the new norms, and 1.5 times `after`.
    balance = after * jnp.sqrt(1.5 * ratio(old.balance, before))
    # Where one side stands still, the other may take longer steps.
    stalled = old.balance * jnp.where(repriced.any(), 2, 0.5).astype(balance.dtype)
    steps = steps._replace(balance=jnp.where(balance > 0, balance, stalled))
    return state._replace(point=point, anchor=point, steps=steps, since_restart=jnp.int32(0))
