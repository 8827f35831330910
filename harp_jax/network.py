"""Nodes, directed links and capacities."""

import dataclasses
import difflib
import functools
import math
import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from harp_jax.errors import InputError, some_of
from harp_jax.units import Unit

if TYPE_CHECKING:
    import networkx as nx

MAX_NODES = 5_000
MAX_LINKS = 250_000
MAX_DEMANDS = 100_000_000_000
MAX_MATRICES = 10_000_000
# Sums and quotients of numbers in this range cannot overflow.
SMALLEST, LARGEST = 1e-100, 1e100

_RANGE = f"a number from {SMALLEST:g} to {LARGEST:g}"

ListedLink = tuple[Hashable, Hashable, Mapping[str, Any]]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A directed network with at most one link from any node to any other.

    Attributes:
        nodes: Node names. Demand matrices follow this order.
        sources: [links] Index of the node that each link leaves.
        targets: [links] Index of the node that each link enters.
        capacities: [links] In the unit of the demands; 0 means that the link is down.
        attributes: [links] for each other numeric link attribute; NaN where a link lacks it.
        capacity_origin: `stated` by the topology, partly a `default` that the user gave, or
            `equal` placeholders that carry no information about absolute load.
        demands: [nodes, nodes] The matrix that came with the topology, if any.
        unit: Of the capacities, where that is known.
        positions: [nodes, 2] Longitude and latitude, or x and y; NaN where a node has none.
        notes: What was ignored or merged when its file was read.
    """

    nodes: tuple[str, ...]
    sources: np.ndarray
    targets: np.ndarray
    capacities: np.ndarray
    attributes: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    capacity_origin: Literal["stated", "default", "equal"] = "stated"
    demands: np.ndarray | None = None
    unit: Unit | None = None
    positions: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def from_networkx(cls, graph: "nx.Graph", *, default_capacity: float | None = None) -> Self:
        """Reads the `capacity` of each edge. An undirected edge has that capacity each way."""
        links = graph.to_directed(as_view=True).edges(data=True)
        return cls.from_links(graph.nodes, links, default_capacity=default_capacity)

    @classmethod
    def from_links(
        cls,
        nodes: Iterable[Hashable],
        links: Iterable[ListedLink],
        *,
        default_capacity: float | None = None,
    ) -> Self:
        """Builds a network from directed `(source, target, attributes)` links.

        Parallel links add their capacities and keep the least of any other attribute.
        Self-loops are ignored.
        """
        index = _index_nodes(nodes)
        if default_capacity is not None and not SMALLEST <= default_capacity <= LARGEST:
            raise InputError(f"the default capacity is {default_capacity}; give {_RANGE}")
        merged: dict[tuple[int, int], dict[str, float]] = {}
        unknown = []
        for source, target, listed in links:
            name = f"{source} -> {target}"
            for end in (source, target):
                if str(end) not in index:
                    raise InputError(f"link {name} names '{end}'; add it to the list of nodes")
            if str(source) == str(target):
                continue
            capacity = _capacity(listed.get("capacity"), name)
            if capacity is None:
                unknown.append(name)
                capacity = default_capacity or 0.0
            link = merged.setdefault((index[str(source)], index[str(target)]), {"capacity": 0.0})
            link["capacity"] += capacity
            for key, value in listed.items():
                if key != "capacity" and (number := as_number(value)) is not None:
                    link[key] = min(link.get(key, math.inf), number)
        if unknown and default_capacity is None:
            raise InputError(
                f"no capacity on {some_of(unknown, len(unknown))}; "
                "give each link a 'capacity', or pass --default_capacity"
            )
        check_link_count(len(merged))
        if not merged:
            raise InputError(f"0 links; a network needs 1 to {MAX_LINKS:,}")
        columns = {
            key: np.array([link.get(key, np.nan) for link in merged.values()])
            for key in {key for link in merged.values() for key in link}
        }
        sources, targets = np.array(list(merged), np.int32).T.copy()
        capacities = columns.pop("capacity")
        origin: Literal["stated", "default"] = "default" if unknown else "stated"
        return cls(tuple(index), sources, targets, capacities, columns, origin)

    def __repr__(self) -> str:
        return f"Network({self.num_nodes} nodes, {self.num_links} links)"

    @property
    def num_nodes(self) -> int:
        return len(self.nodes)

    @property
    def num_links(self) -> int:
        return len(self.sources)

    @property
    def capacities_assumed(self) -> bool:
        return self.capacity_origin != "stated"

    @functools.cached_property
    def links(self) -> tuple[tuple[str, str], ...]:
        """The (source, target) names of each link."""
        ends = zip(self.sources.tolist(), self.targets.tolist(), strict=True)
        return tuple((self.nodes[source], self.nodes[target]) for source, target in ends)

    @functools.cached_property
    def names(self) -> np.ndarray:
        """[nodes] The names, as an array to index."""
        return np.array(self.nodes, object)

    @functools.cached_property
    def link_indices(self) -> Mapping[tuple[str, str], int]:
        return {link: index for index, link in enumerate(self.links)}

    @functools.cached_property
    def node_indices(self) -> Mapping[str, int]:
        return {node: index for index, node in enumerate(self.nodes)}

    @functools.cached_property
    def name_ranks(self) -> np.ndarray:
        """[nodes] Each node's place in name order, which no file's order can change."""
        return np.argsort(sorted(range(self.num_nodes), key=self.nodes.__getitem__))

    def node_index(self, name: str) -> int:
        """Letter case does not matter, unless it alone tells two nodes apart."""
        if name not in self.node_indices:
            if len(alike := self._by_folded_name.get(folded(str(name)), [])) == 1:
                return alike[0]
            similar = difflib.get_close_matches(str(name), self.nodes, n=1)
            hint = (
                f"did you mean '{similar[0]}'?"
                if similar
                else f"its nodes are {some_of(self.nodes, self.num_nodes)}"
            )
            raise InputError(f"the network has no node '{name}'; {hint}")
        return self.node_indices[name]

    @functools.cached_property
    def _by_folded_name(self) -> Mapping[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, node in enumerate(self.nodes):
            indices.setdefault(folded(node), []).append(index)
        return indices

    def link_name(self, link: int) -> str:
        return " -> ".join(self.links[link])

    def link_lengths(self, metric: str) -> np.ndarray:
        """[links] Each link's length under `hops` or a link attribute."""
        if metric == "hops":
            return np.ones(self.num_links)
        if metric not in self.attributes:
            metric = next((x for x in self.attributes if folded(x) == folded(metric)), metric)
        if metric not in self.attributes:
            choices = ", ".join(["hops", *sorted(self.attributes)])
            raise InputError(f"no link has a numeric '{metric}'; the metric can be {choices}")
        return self._per_link(self.attributes[metric], f"'{metric}'")

    def checked_capacities(self, capacities: ArrayLike | None) -> np.ndarray:
        """Validates capacities that stand in for the network's own, which `None` selects."""
        return self.capacities if capacities is None else self._per_link(capacities, "capacity")

    def checked_demands(self, demands: ArrayLike) -> np.ndarray:
        """Validates a [nodes, nodes] matrix or a [time, nodes, nodes] series."""
        demands = np.asarray(demands)
        size = self.num_nodes
        if demands.ndim not in (2, 3) or demands.shape[-2:] != (size, size) or not demands.size:
            raise InputError(
                f"the demands have shape {demands.shape}; "
                f"this network needs [{size}, {size}] or [time, {size}, {size}]"
            )
        if demands.dtype.kind not in "fiub":
            raise InputError(f"the demands are of type {demands.dtype}; give real numbers")
        if (place := _first_invalid(demands, 0)) is not None:
            *time, source, target = place
            raise InputError(
                f"the demand from {self.nodes[source]} to {self.nodes[target]}"
                f"{f' in matrix {time[0]}' if time else ''} is {demands[place]}; "
                f"give a number from 0 to {LARGEST:g}"
            )
        return demands

    def checked_series(self, demands: ArrayLike) -> np.ndarray:
        """Like `checked_demands`, but a single matrix becomes a series of one."""
        return self.checked_demands(demands).reshape(-1, self.num_nodes, self.num_nodes)

    def _per_link(self, values: ArrayLike, what: str) -> np.ndarray:
        values = np.array(values, np.float64)
        if values.shape != (self.num_links,):
            raise InputError(
                f"{what} has shape {values.shape}; give one for each of {self.num_links} links"
            )
        if (place := _first_invalid(np.where(values == 0, 1, values), SMALLEST)) is not None:
            raise InputError(
                f"the {what} of link {self.link_name(place[0])} is {values[place]}; "
                f"give 0 or {_RANGE}"
            )
        return values


def folded(name: str) -> str:
    """The same for any letter case, kind of space, and way of storing an accent."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise InputError(f"{count:,} nodes, and the limit is {MAX_NODES:,}; split the network")


def check_link_count(count: int) -> None:
    if count > MAX_LINKS:
        raise InputError(f"{count:,} links, and the limit is {MAX_LINKS:,}; split the network")


def check_length(matrices: int, nodes: int, *, least: int = 0) -> None:
    """Of a series that is about to be made."""
    if not least <= matrices <= (most := min(MAX_DEMANDS // nodes**2, MAX_MATRICES)):
        raise InputError(f"{matrices:,} matrices of {nodes:,} nodes; ask for 1 to {most:,}")


def _index_nodes(nodes: Iterable[Hashable]) -> dict[str, int]:
    index: dict[str, int] = {}
    for name in map(str, nodes):
        if name in index:
            raise InputError(f"two nodes are named '{name}'; give each its own name")
        index[name] = len(index)
    check_node_count(len(index))
    return index


def as_number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _capacity(value: Any, link: str) -> float | None:
    if value is None:
        return None
    number = as_number(value)
    if number is None or not (number == 0 or SMALLEST <= number <= LARGEST):
        raise InputError(f"the capacity of link {link} is {value!r}; give 0 or {_RANGE}")
    return number


def _first_invalid(values: np.ndarray, least: float) -> tuple[int, ...] | None:
    # NaN fails both comparisons, and a series is never copied.
    if float(values.min()) >= least and float(values.max()) <= LARGEST:
        return None
    if values.ndim > 2:
        places = ((time, _first_invalid(matrix, least)) for time, matrix in enumerate(values))
        return next((time, *place) for time, place in places if place)
    return tuple(np.argwhere(~((values >= least) & (values <= np.float64(LARGEST))))[0])
