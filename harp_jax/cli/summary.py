"""Routings and sweeps in words and tables, for the terminal and for a page."""

import collections
import math
from collections.abc import Sequence

from harp_jax.cli.outputs import Lines
from harp_jax.errors import counted
from harp_jax.evaluation.insights import upgrades
from harp_jax.evaluation.page import Table
from harp_jax.evaluation.sweep import Effect, Outcome
from harp_jax.objectives import BY_NAME
from harp_jax.options import VALUE_NAMES
from harp_jax.routing import Routing

_SHOWN = 5
_LARGEST_LISTED = 2_000


def _format_value(objective: str, value: float) -> str:
    return f"{value:.6g}" if objective == "mlu" else f"{value:.3%}"


def _describe_value(routing: Routing) -> Lines:
    stranded = counted(int(((routing.demands > 0) & ~routing.routable).sum()), "pair")
    unrouted = f"{100 * routing.unrouted:.3g}% of demand, from {stranded} with no live tunnel"
    return [
        ("Method", routing.method + _how_it_ended(routing)),
        (VALUE_NAMES[routing.objective], _format_value(routing.objective, routing.value)),
        ("Unrouted", unrouted if routing.unrouted else "none"),
    ]


def describe_routing(routing: Routing, ecmp: Effect, growth: float | None) -> Lines:
    method, value, unrouted = _describe_value(routing)
    lines = [method, value, ("Proof", _proof(routing)), unrouted]
    if routing.moved is not None:
        amount = routing.moved * routing.demands.sum()
        lines.append(("Moved", f"{100 * routing.moved:.3g}% of demand ({amount:.6g}) changes path"))
    if routing.method != "ecmp":
        lines.append(("ECMP", _beside_ecmp(routing, ecmp)))
    if growth is not None:
        room = (
            f"can grow by {growth - 1:.1%}" if growth >= 1 else f"must shrink by {1 - growth:.1%}"
        )
        room = f"can grow {growth:.3g}-fold" if growth >= 3 else room
        lines.append(
            ("Growth", f"traffic {room} {'before a link is full' if growth >= 1 else 'to fit'}")
        )
    name, utilization = routing.network.link_name, routing.utilization
    busiest = (-utilization).argsort(kind="stable")[:_SHOWN]
    lines += _listed("Busiest links", [f"{100 * utilization[x]:.4g}%  {name(x)}" for x in busiest])
    effect = "off the MLU" if routing.objective == "mlu" else "more traffic"
    best = [f"{name(x.link)}: up to {x.gain:.2g}% {effect} for 1% more" for x in upgrades(routing)]
    return lines + _listed("Best upgrades", best[:_SHOWN])


def describe_sweep(routing: Routing, outcomes: Sequence[Outcome]) -> Lines:
    kinds = collections.Counter(sorted(x.failure.kind for x in outcomes))
    cut = sum(x.rerouted.unrouted > routing.unrouted + 1e-12 for x in outcomes)
    # Nodes fill the top of the ranking, as each cuts off its own demand.
    links, sign = (x for x in outcomes if x.failure.kind == "link"), BY_NAME[routing.objective].sign
    worst = max(links, key=lambda x: sign * x.after.value)
    after, rerouted = (_effect(routing.objective, x) for x in (worst.after, worst.rerouted))
    stopped = sum("limit" in x.status for x in outcomes)
    return [
        *_describe_value(routing),
        ("Tried", ", ".join(counted(count, kind) for kind, count in kinds.items())),
        ("Cut off demand", f"{cut:,} of them, even once routed again"),
        ("Worst link loss", f"{worst.failure.name}: {after} right after, {rerouted} routed again"),
        *([("Not proven", f"{stopped:,} stopped by a limit")] if stopped else []),
    ]


def routing_tables(routing: Routing) -> list[Table]:
    network, utilization, gains = routing.network, routing.utilization, dict(upgrades(routing))
    numbers = routing.capacities.tolist(), routing.loads.tolist(), utilization.tolist()
    links = [
        [*network.links[link], *(x[link] for x in numbers), gains.get(link, 0) / 100]
        for link in (-utilization).argsort(kind="stable").tolist()
    ]
    ends = {"From": "text", "To": "text"}
    columns = {"Capacity": "number", "Load": "number", "Utilization": "percent"}
    tables = [Table("Links", ends | columns | {"Most gain from 1% more": "percent"}, links)]
    for title, wanted in {
        "Demands": routing.routable,
        "Unrouted demands": ~routing.routable,
    }.items():
        demands = (routing.demands * wanted).ravel()
        count = int((demands > 0).sum())
        rows = [
            [*(network.nodes[x] for x in divmod(pair, network.num_nodes)), float(demands[pair])]
            for pair in (-demands).argsort(kind="stable")[: min(count, _LARGEST_LISTED)].tolist()
        ]
        title += f": the largest {len(rows):,} of {count:,}" if count > len(rows) else ""
        tables += [Table(title, ends | {"Demand": "number"}, rows)] if rows else []
    return tables


def _how_it_ended(routing: Routing) -> str:
    words = ""
    if "limit" in routing.status:
        words = f", stopped by its {routing.status.replace('_', ' ')}"
    if routing.method == "auto" and routing.status == "unrefined":
        words = ", not refined, as a forecast's exact optimum is fragile"
    if routing.weights is not None:
        words += f", with weights that sum to {routing.weights.sum(1).max()}"
    return words


def _proof(routing: Routing) -> str:
    side, gap = "below" if routing.objective == "mlu" else "above", routing.gap
    paths = "its shortest paths" if routing.method == "ecmp" else "these tunnels"
    proof = f"no routing over {paths} is {side} {_format_value(routing.objective, routing.bound)}"
    if gap is None:
        return proof
    return f"{proof}: a gap of {gap:.0%}" if gap > 0.1 else f"{proof}: a gap of {100 * gap:.2g}%"


def _beside_ecmp(routing: Routing, ecmp: Effect) -> str:
    text, alike = _effect(routing.objective, ecmp), math.isclose(ecmp.unrouted, routing.unrouted)
    if not (ecmp.value and alike) or abs(change := routing.value / ecmp.value - 1) < 5e-4:
        return text
    return f"{text}; this routing's is {abs(change):.1%} {'higher' if change > 0 else 'lower'}"


def _effect(objective: str, effect: Effect) -> str:
    unrouted = f" ({100 * effect.unrouted:.3g}% unrouted)" if effect.unrouted else ""
    return _format_value(objective, effect.value) + unrouted


def _listed(label: str, texts: list[str]) -> Lines:
    return [("" if rank else label, text) for rank, text in enumerate(texts)]
