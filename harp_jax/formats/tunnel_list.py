"""The user's own tunnels, as a JSON list of node paths."""

from harp_jax.errors import InputError
from harp_jax.files import PathLike, load_json, naming
from harp_jax.network import Network
from harp_jax.tunnels.paths import Tunnels


def read_tunnels(path: PathLike, network: Network, *, metric: str = "hops") -> Tunnels:
    """Reads a list such as `[["a", "b"], ["a", "c", "b"]]`. `metric` measures their lengths."""
    with naming(path):
        paths = load_json(path)
        if not isinstance(paths, list) or not all(isinstance(nodes, list) for nodes in paths):
            raise InputError('not a list of paths; write [["a", "b"], ["a", "c", "b"]]')
        return Tunnels.from_paths(network, ([*map(str, nodes)] for nodes in paths), metric=metric)
