"""Turns failures, as users name them, into capacities, and finds tunnels for stranded pairs."""

from collections.abc import Iterable, Iterator

import numpy as np

from harp_jax.errors import InputError
from harp_jax.network import Network
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.search import find_tunnels


def capacities_after(network: Network, failures: Iterable[str]) -> np.ndarray:
    """[links] What is left after `A:B` (down both ways), `A:B=0.5` (half left) or `A` (a node)."""
    capacities = network.capacities.copy()
    for failure in failures:
        readings = list(_readings(network, failure))
        if len(readings) > 1:
            raise InputError(f"failure '{failure}' can be read in two ways; rename a node")
        if not readings:
            raise InputError(f"failure '{failure}': {_why_unknown(network, failure)}")
        links, left = readings[0]
        capacities[links] *= left
    return capacities


def reconnected(tunnels: Tunnels, capacities: np.ndarray, rule: str) -> Tunnels:
    """Finds new tunnels for each pair that has lost all of its own but is still connected."""
    stranded = tunnels.pairs[~tunnels.live(capacities).any(1)]
    if not len(stranded):
        return tunnels
    found = find_tunnels(
        tunnels.network,
        tunnels.k,
        rule,
        metric=tunnels.metric,
        capacities=capacities,
        pairs=stranded,
    )
    return tunnels.replaced_by(found)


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
