"""Generated series, and histories of a changing WAN, as .npz files."""

import dataclasses
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from harp_jax.datasets.history import History
from harp_jax.errors import InputError
from harp_jax.files import PathLike, naming, replacing
from harp_jax.formats.harp_layout import manifest_demands, read_manifest
from harp_jax.formats.kinds import kind_of
from harp_jax.formats.topology import read_network
from harp_jax.network import Network
from harp_jax.npz import load_arrays
from harp_jax.options import check_choice
from harp_jax.progress import stage
from harp_jax.units import read_unit

FORMAT = 1
_ARRAYS = ("nodes", "link_source", "link_target", "capacities", "demands", "clusters")


def write_demands(path: PathLike, network: Network, series: np.ndarray, **others: Any) -> None:
    """Writes what `read_demands` reads, and any other arrays."""
    others |= {"unit": network.unit.name} if network.unit else {}
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(
            file, allow_pickle=False, format=FORMAT, nodes=network.nodes, demands=series, **others
        )


def write_history(path: PathLike, history: History) -> None:
    network = history.network
    write_demands(
        path,
        network,
        history.demands,
        link_source=network.sources,
        link_target=network.targets,
        capacities=history.capacities,
        clusters=history.clusters,
        capacity_origin=network.capacity_origin,
        **{f"attributes/{name}": values for name, values in network.attributes.items()},
    )


def is_history(path: PathLike) -> bool:
    """Whether this is an .npz file, or a manifest of HARP's with more than one topology."""
    with naming(path):
        kind = kind_of(path) if Path(path).is_file() else Path(path).suffix.lower()[1:]
        return kind == "npz" or (
            kind == "manifest" and len({x.topology for x in read_manifest(path)}) > 1
        )


@stage("Reading")
def read_history(path: PathLike) -> History:
    """Reads a changing WAN, as `harp generate` writes it or as a manifest of HARP's lists it."""
    with naming(path):
        if kind_of(path) == "manifest":
            return _from_manifest(path)
        arrays = load_arrays(path, "demands")
        if missing := [name for name in _ARRAYS if name not in arrays]:
            raise InputError(
                f"not the history of a network, as it lacks {', '.join(missing)}; "
                "make one with `harp generate --changing`"
            )
        if arrays.get("format", np.array(FORMAT)).tolist() != FORMAT:
            raise InputError(f"history format {arrays['format']} is unknown; upgrade harp_jax")
        network = _network(arrays)
        capacities, demands = arrays["capacities"], network.checked_series(arrays["demands"])
        clusters = arrays["clusters"]
        if (len(capacities), clusters.shape) != (len(demands), (len(demands),)):
            raise InputError(
                f"give 'capacities' and 'clusters' a row for each of {len(demands)} matrices"
            )
        network.checked_capacities(capacities.min(0))
        labels = np.cumsum(np.append(False, clusters[1:] != clusters[:-1]))
        return History(network, capacities.astype(float), demands, labels)


def _from_manifest(path: PathLike) -> History:
    snapshots = read_manifest(path)
    each = {file: read_network(file) for file in dict.fromkeys(x.topology for x in snapshots)}
    by_link = {file: dict(zip(x.links, x.capacities, strict=True)) for file, x in each.items()}
    links = list(dict.fromkeys(link for x in each.values() for link in x.links))
    rows = {file: [own.get(link, 0.0) for link in links] for file, own in by_link.items()}
    capacities = np.array([rows[x.topology] for x in snapshots])
    network = Network.from_links(
        dict.fromkeys(node for x in each.values() for node in x.nodes),
        ((*link, {"capacity": most}) for link, most in zip(links, capacities.max(0), strict=True)),
    )
    shapes = [(by_link[x.topology].keys(), x.pairs) for x in snapshots]
    clusters = np.cumsum([False, *(a != b for a, b in itertools.pairwise(shapes))])
    return History(network, capacities, manifest_demands(path, network).series, clusters)


def _network(arrays: dict[str, np.ndarray]) -> Network:
    nodes, sources, targets, capacities = (arrays[name] for name in _ARRAYS[:4])
    for ends in (sources, targets):
        if ends.dtype.kind not in "iu" or not np.isin(ends, np.arange(nodes.size)).all():
            raise InputError("give 'link_source' and 'link_target' as indices into 'nodes'")
    columns = {
        name.removeprefix("attributes/"): values
        for name, values in arrays.items()
        if name.startswith("attributes/")
    }
    shapes = {x.shape for x in (sources, targets, *columns.values())} | {capacities.shape[1:]}
    if shapes != {(sources.size,)} or not capacities.size or capacities.dtype.kind not in "fiu":
        raise InputError("give 'capacities' as [time, links] numbers, and each link its two ends")
    columns["capacity"], names = capacities.max(0), nodes.ravel().astype(str)
    links = (
        (names[source], names[target], {name: x[link].item() for name, x in columns.items()})
        for link, (source, target) in enumerate(zip(sources, targets, strict=True))
    )
    network = Network.from_links(names, links)
    if network.num_links != sources.size:
        raise InputError("a link is listed twice or joins a node to itself; list each once")
    unit = read_unit(str(arrays["unit"]) if "unit" in arrays else None)
    origin = str(arrays.get("capacity_origin", "stated"))
    check_choice("capacity origin", origin, ("stated", "default", "equal"))
    return dataclasses.replace(network, capacity_origin=origin, unit=unit)  # type: ignore[arg-type]
