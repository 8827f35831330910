"""Integer weights for routers: rounding, then a local search that undoes what it overloads."""

import dataclasses
from typing import NamedTuple

import numpy as np

from harp_jax.objectives import BY_NAME, Objective
from harp_jax.routing import Routing
from harp_jax.tunnels.graph import kernel
from harp_jax.tunnels.paths import Tunnels

# Each round pushes down on the links within about this much of its goal. A wide margin
# makes room for large demands to move, and a narrow one then levels what is left.
_MARGINS = (0.0, 0.02, 0.1, 0.3, 0.1, 0.02, 0.0)
_PASSES = 20


class _Paths(NamedTuple):
    links: np.ndarray
    starts: np.ndarray  # [pairs, K]
    hops: np.ndarray  # [pairs, K] 0 for a tunnel that is not live.


def with_slots(routing: Routing, slots: int, gap: float) -> Routing:
    """The routing with weights that sum to `slots` for each pair, and the value that they give."""
    tunnels, objective, capacities = routing.tunnels, BY_NAME[routing.objective], routing.capacities
    assert tunnels is not None and routing.splits is not None
    demands, drops = tunnels.demands(routing.demands), objective.may_drop_demand
    allowed = routing.bound * (1 + gap) if routing.status == "proven" else 0
    goal = 1.0 if drops else max(routing.value, allowed)
    weights, splits, loads = _slotted(
        objective, tunnels, capacities, demands, routing.splits, slots, goal
    )
    routing = dataclasses.replace(routing, weights=weights, splits=splits, loads=loads)
    total = routing.demands.sum()
    satisfied = demands @ splits.sum(1) / total if total else 1
    routing = dataclasses.replace(
        routing, value=float(satisfied if drops else routing.utilization.max())
    )
    spoiled = routing.status == "proven" and (routing.gap is None or routing.gap > gap)
    return dataclasses.replace(routing, status="rounded") if spoiled else routing


def _slotted(
    objective: Objective,
    tunnels: Tunnels,
    capacities: np.ndarray,
    demands: np.ndarray,
    splits: np.ndarray,
    slots: int,
    goal: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights, shares and loads. The search ends once no link's utilization is above `goal`.

    Where demand may be dropped, each pair then admits as much as its weights let fit.
    """
    live = tunnels.live(capacities)
    paths, admitted = _Paths(tunnels.links, tunnels.starts, tunnels.hops * live), splits.sum(1)
    per_capacity = np.divide(1, capacities, np.zeros(len(capacities)), where=capacities > 0)
    best = _rounded(splits, live, slots)
    units, order = demands * admitted / slots, np.argsort(-demands * admitted, kind="stable")
    least = (_loads(paths, best * units[:, None], len(capacities)) * per_capacity).max()
    weights = best.copy()
    for margin in _MARGINS:
        if least <= goal:
            break
        levels = _loads(paths, weights * units[:, None], len(capacities)) * per_capacity / least
        limits = goal / least, (1 - margin) * max(goal / least, 1 - margin - 0.02)
        reached = _search(paths, weights, units / least, order, per_capacity, levels, *limits)
        if reached < 1:
            best, least = weights.copy(), reached * least
    splits = best / slots
    if objective.may_drop_demand:
        flows = splits * demands[:, None]
        splits *= _admitted(paths, flows, admitted, capacities.astype(float))[:, None]
    return best, splits, _loads(paths, splits * demands[:, None], len(capacities))


def _rounded(splits: np.ndarray, live: np.ndarray, slots: int) -> np.ndarray:
    """By largest remainder. A pair that admits nothing gets its first live tunnel."""
    first = live & (live.cumsum(1) == 1)
    wanted = np.where(splits.any(1, keepdims=True), splits, first)
    wanted *= slots / np.maximum(wanted.sum(1, keepdims=True), np.finfo(float).tiny * slots)
    weights = np.floor(wanted).astype(np.int32)
    ranks = np.where(live, weights - wanted, np.inf).argsort(1, kind="stable").argsort(1)
    return weights + (live & (ranks < slots - weights.sum(1, keepdims=True)))


@kernel
def _along(paths: _Paths, pair: int, slot: int) -> np.ndarray:
    return paths.links[paths.starts[pair, slot] : paths.starts[pair, slot] + paths.hops[pair, slot]]


@kernel
def _loads(paths: _Paths, flows: np.ndarray, size: int) -> np.ndarray:
    loads = np.zeros(size)
    for pair, slot in np.ndindex(flows.shape):
        if flows[pair, slot]:
            for link in _along(paths, pair, slot):
                loads[link] += flows[pair, slot]
    return loads


@kernel
def _search(
    paths: _Paths,
    weights: np.ndarray,
    units: np.ndarray,
    order: np.ndarray,
    per_capacity: np.ndarray,
    levels: np.ndarray,
    goal: float,
    threshold: float,
) -> float:
    """Moves single slots while that lowers the sum of fourth powers of levels above the threshold.

    It changes `weights` and `levels`, and returns the highest level.
    """

    def rise(pair: int, slot: int, change: float) -> float:
        total = 0.0
        for link in _along(paths, pair, slot):
            excess = levels[link] - threshold
            total += max(excess + change * per_capacity[link], 0.0) ** 4 - max(excess, 0.0) ** 4
        return total

    def add(pair: int, slot: int, count: int) -> None:
        weights[pair, slot] += count
        for link in _along(paths, pair, slot):
            levels[link] += count * units[pair] * per_capacity[link]

    for _ in range(_PASSES):
        moves = 0
        for pair in order:
            for slot in range(weights.shape[1]):
                while weights[pair, slot] and rise(pair, slot, -units[pair]) < 0:
                    add(pair, slot, -1)
                    chosen, least = slot, rise(pair, slot, units[pair]) * (1 - 1e-6)
                    for other in range(weights.shape[1]):
                        if paths.hops[pair, other] and rise(pair, other, units[pair]) < least:
                            chosen, least = other, rise(pair, other, units[pair])
                    add(pair, chosen, 1)
                    if chosen == slot:
                        break
                    moves += 1
        if not moves or levels.max() <= goal:
            break
    return levels.max()


@kernel
def _admitted(
    paths: _Paths, flows: np.ndarray, wanted: np.ndarray, capacities: np.ndarray
) -> np.ndarray:
    """[pairs] Cuts each pair by its worst overload, then hands out the room left, short first."""
    loads = _loads(paths, flows * wanted.reshape(-1, 1), len(capacities))
    admitted = np.minimum(wanted, 1)
    for pair, slot in np.ndindex(flows.shape):
        for link in _along(paths, pair, slot):
            if flows[pair, slot] and loads[link] > capacities[link]:
                admitted[pair] = min(admitted[pair], wanted[pair] * capacities[link] / loads[link])
    room = capacities - _loads(paths, flows * admitted.reshape(-1, 1), len(capacities))
    needed = np.zeros(len(capacities))
    for pair in np.argsort((paths.hops * flows).sum(1) / np.maximum(flows.sum(1), 1e-300)):
        more = 1 - admitted[pair]
        for slot in range(flows.shape[1]):
            for link in _along(paths, pair, slot):
                needed[link] += flows[pair, slot]
                if needed[link]:
                    more = min(more, max(room[link], 0.0) / needed[link])
        for slot in range(flows.shape[1]):
            for link in _along(paths, pair, slot):
                room[link], needed[link] = room[link] - more * needed[link], 0.0
        admitted[pair] += more
    return admitted
