"""A topology as its file lists it, and the rules that make any such list a network."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from harp_jax.errors import InputError, counted
from harp_jax.formats.numbers import read_rates
from harp_jax.network import ListedLink, Network, as_number, check_node_count
from harp_jax.units import Unit

_AXES = [("longitude", "latitude"), ("lon", "lat"), ("x", "y")]


@dataclasses.dataclass
class Listing:
    nodes: Sequence[str]
    links: Sequence[ListedLink]  # Directed. A `capacity` is a number, or a text such as 10G.
    unit: Unit | None = None
    positions: Mapping[str, tuple[float, float] | None] = dataclasses.field(default_factory=dict)
    demands: np.ndarray | None = None  # [nodes, nodes]
    notes: list[str] = dataclasses.field(default_factory=list)


def build_network(
    listing: Listing, default_capacity: float | str | None, unit: Unit | None
) -> Network:
    """`unit` stands in where the file states none."""
    check_node_count(len(listing.nodes))
    links, unit = _with_numbers(listing.links, listing.unit or unit)
    if isinstance(default_capacity, str):
        (number,), own = read_rates([default_capacity], unit, lambda _: "the default capacity")
        if own and not unit and any(link.get("capacity") is not None for *_, link in links):
            raise InputError("only the default capacity has a unit; pass --capacity_unit too")
        default_capacity, unit = float(number), own
    network = Network.from_links(listing.nodes, links, default_capacity=default_capacity)
    positions = np.array([listing.positions.get(x) or (np.nan, np.nan) for x in network.nodes])
    return dataclasses.replace(
        network,
        unit=unit,
        positions=positions if np.isfinite(positions).all(1).any() else None,
        demands=None if listing.demands is None else network.checked_demands(listing.demands),
        notes=(*listing.notes, *_notes(links)),
    )


def both_ways(links: Sequence[ListedLink], *, unless_listed: bool = False) -> list[ListedLink]:
    """Adds each link's reverse, or with `unless_listed` only a reverse that is missing."""
    listed = {link[:2] for link in links} if unless_listed else set()
    return [*links, *((b, a, more) for a, b, more in links if a != b and (b, a) not in listed)]


def distinct_names(labels: Mapping[str, Any]) -> dict[str, str]:
    """By id. A label that repeats gets `#id`, so that its nodes stay apart."""
    names = {node: node if label in (None, "") else str(label) for node, label in labels.items()}
    counts = collections.Counter(names.values())
    return {node: name if counts[name] == 1 else f"{name}#{node}" for node, name in names.items()}


def link_attributes(listed: Mapping[str, Any]) -> dict[str, Any]:
    """A link's own attributes. `Capacity` must not pass for a link without one."""
    return {
        "capacity" if key.strip().lower() == "capacity" else key: value
        for key, value in listed.items()
        if key not in ("source", "target", "key")
    }


def position_of(node: Mapping[str, Any]) -> tuple[float, float] | None:
    fields = {key.lower(): value for key, value in node.items()}
    for pair in (fields.get("pos"), *([fields.get(axis) for axis in axes] for axes in _AXES)):
        if isinstance(pair, list | tuple) and len(pair) == 2:
            x, y = map(as_number, pair)
            if x is not None and y is not None:
                return x, y
    return None


def _with_numbers(
    links: Sequence[ListedLink], unit: Unit | None
) -> tuple[Sequence[ListedLink], Unit | None]:
    given = [link.get("capacity") for *_, link in links]
    if not any(isinstance(value, str) for value in given):
        return links, unit
    texts = ["" if value is None else str(value) for value in given]
    values, unit = read_rates(
        texts, unit, lambda i: "the capacity of link {} -> {}".format(*links[i])
    )
    numbers = (None if np.isnan(value) else value for value in values.tolist())
    return [(a, b, {**x, "capacity": c}) for (a, b, x), c in zip(links, numbers, strict=True)], unit


def _notes(links: Sequence[ListedLink]) -> Iterable[str]:
    ends = [link[:2] for link in links if link[0] != link[1]]
    if loops := len(links) - len(ends):
        yield f"ignored {counted(loops, 'self-loop')}"
    if parallel := len(ends) - len(set(ends)):
        yield f"added {counted(parallel, 'directed link')} to parallel ones"
