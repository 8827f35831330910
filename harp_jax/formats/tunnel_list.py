"""The user's own tunnels: a JSON list of node paths, or the files of DOTE, Teal or HARP."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from harp_jax.errors import InputError
from harp_jax.files import PathLike, load_json, naming
from harp_jax.formats.dote_layout import dote_paths
from harp_jax.formats.kinds import kind_of
from harp_jax.formats.pickles import load_pickle
from harp_jax.network import Network
from harp_jax.progress import stage
from harp_jax.tunnels.paths import Tunnels


@stage("Reading")
def read_tunnels(path: PathLike, network: Network, *, metric: str = "hops") -> Tunnels:
    """Reads a list such as `[["a", "b"], ["a", "c", "b"]]`. `metric` measures their lengths."""
    with naming(path):
        kind = kind_of(path)
        if kind == "dote_tunnels":
            return Tunnels.from_paths(network, dote_paths(path), metric=metric)
        paths = _pickled(load_pickle(path)) if kind == "pickle" else load_json(path)
        if not _are_lists(paths) or not {*map(type, chain(*paths))} <= {str, int, float}:
            raise InputError('not a list of paths; write [["a", "b"], ["a", "c", "b"]]')
        return Tunnels.from_paths(network, paths, metric=metric)


def _pickled(by_pair: Any) -> Any:
    """Teal's paths list their nodes, and HARP's their links."""
    if not isinstance(by_pair, dict) or not all(map(_are_lists, lists := _once(by_pair.values()))):
        return None
    paths = _once(path for paths in lists for path in paths)
    return [
        [x[0][0], *(link[-1] for link in x)] if x and _are_lists(x) and all(x) else x for x in paths
    ]


def _once(items: Iterable[Any]) -> list[Any]:
    """A few bytes of a pickle can repeat a long list."""
    return list({id(item): item for item in items}.values())


def _are_lists(items: Any) -> bool:
    return isinstance(items, list | tuple) and all(isinstance(x, list | tuple) for x in items)
