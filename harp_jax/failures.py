"""Turns failures, as users name them, into capacities, and finds tunnels for stranded pairs."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from harp_jax.errors import InputError
from harp_jax.network import Network
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.search import find_tunnels

MAX_FAILURES = 1_000_000


class Failure(NamedTuple):
    name: str
    kind: str  # link, node, group or link pair.
    left: dict[int, float]  # The share of capacity that each link it touches keeps.

    def strike(self, capacities: np.ndarray) -> np.ndarray:
        capacities = capacities.astype(float)
        capacities[list(self.left)] *= list(self.left.values())
        return capacities


def capacities_after(network: Network, failures: Iterable[str]) -> np.ndarray:
    """[links] What is left after `A:B` (down both ways), `A:B=0.5` (half left) or `A` (a node)."""
    return failure_of(network, failures).strike(network.capacities)


def failure_of(
    network: Network, parts: Iterable[str], name: str = "", kind: str = "group"
) -> Failure:
    """Several things that fail together, each as `capacities_after` takes them."""
    left: dict[int, float] = {}
    for part in parts:
        readings = list(_readings(network, part))
        if len(readings) > 1:
            raise InputError(f"failure '{part}' can be read in two ways; rename a node")
        if not readings:
            raise InputError(f"failure '{part}': {_why_unknown(network, part)}")
        links, share = readings[0]
        left |= {link: left.get(link, 1) * share for link in links}
    return Failure(name, kind, left)


def single_failures(network: Network) -> list[Failure]:
    """Each link, both ways, and then each node."""
    cables: dict[frozenset[str], Failure] = {}
    nodes = {node: Failure(node, "node", {}) for node in network.nodes}
    for index, link in enumerate(network.links):
        cable = cables.setdefault(frozenset(link), Failure(":".join(link), "link", {}))
        for failure in (cable, *(nodes[end] for end in link)):
            failure.left[index] = 0.0
    return [*cables.values(), *nodes.values()]


def link_pairs(network: Network) -> list[Failure]:
    links = [failure for failure in single_failures(network) if failure.kind == "link"]
    if (count := math.comb(len(links), 2)) > MAX_FAILURES:
        raise InputError(
            f"{count:,} pairs of links, and the limit is {MAX_FAILURES:,}; "
            "list those that matter as shared-risk groups"
        )
    return [
        Failure(f"{a.name} + {b.name}", "link pair", a.left | b.left)
        for a, b in itertools.combinations(links, 2)
    ]


def reconnected(tunnels: Tunnels, capacities: np.ndarray, rule: str) -> Tunnels:
    """Finds new tunnels for each pair that has lost all of its own but is still connected."""
    network, up = tunnels.network, capacities > 0
    stranded = tunnels.pairs[~tunnels.live(capacities).any(1)]
    if len(stranded):
        ends = network.sources[up], network.targets[up]
        graph = sparse.csr_array((up[up], ends), (network.num_nodes,) * 2)
        parts = csgraph.connected_components(graph, directed=False)[1][stranded]
        stranded = stranded[parts[:, 0] == parts[:, 1]]
    if not len(stranded):
        return tunnels
    found = find_tunnels(
        network, tunnels.k, rule, metric=tunnels.metric, capacities=capacities, pairs=stranded
    )
    return tunnels.replaced_by(found) if found.num_pairs else tunnels


def _readings(network: Network, failure: str) -> Iterator[tuple[list[int], float]]:
    """Every way to read a failure as links and the share left, since names may hold : or =."""
    if failure in network.node_indices:
        node = network.node_indices[failure]
        yield np.flatnonzero((network.sources == node) | (network.targets == node)).tolist(), 0.0
    ends, _, share = failure.rpartition("=")
    for text, left in [(failure, 0.0), (ends, _share(share))]:
        for colon in (index for index, letter in enumerate(text) if letter == ":"):
            a, b = text[:colon], text[colon + 1 :]
            found = [network.link_indices.get(link) for link in [(a, b), (b, a)]]
            if left is not None and found != [None, None]:
                yield [link for link in found if link is not None], left


def _share(text: str) -> float | None:
    try:
        return float(text) if 0 <= float(text) <= 1 else None
    except ValueError:
        return None


def _why_unknown(network: Network, failure: str) -> str:
    ends, equals, share = failure.partition("=")
    if equals and (_share(share) is None or ":" not in ends):
        return "write A:B=0.5, with the share of the link's capacity that is left, from 0 to 1"
    try:
        for name in ends.split(":"):
            network.node_index(name)
    except InputError as error:
        return str(error)
    return "no link joins these nodes; name two neighbours as A:B"
