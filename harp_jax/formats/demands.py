"""Series of demand matrices in .npz files."""

import glob
import re
from pathlib import Path

import numpy as np

from harp_jax.errors import InputError
from harp_jax.files import PathLike, load_arrays, naming
from harp_jax.network import Network


def read_demands(source: PathLike, network: Network) -> np.ndarray:
    """Reads a file, folder or glob as [time, nodes, nodes], in the network's order of nodes.

    A file holds `demands`, and may hold `nodes` and `timestamps`. Matrices follow their timestamps
    if every file has them, and otherwise the files' names, with numbers compared as numbers.
    """
    series, times = zip(*(_read_file(path, network) for path in demand_files(source)), strict=True)
    demands = series[0] if len(series) == 1 else np.concatenate(series)
    if any(part is None for part in times):
        return demands
    with naming(source):
        if len({part.dtype.kind == "M" for part in times}) > 1:
            raise InputError("some timestamps are dates and others numbers; use one kind")
    order = np.argsort(np.concatenate(times), kind="stable")
    return demands if (np.diff(order) == 1).all() else demands[order]


def demand_files(source: PathLike) -> list[Path]:
    path = Path(source)
    if path.is_file():
        return [path]
    if path.is_dir():
        paths = [file for file in path.glob("[!.]*") if file.suffix.lower() == ".npz"]
    else:
        paths = [Path(file) for file in glob.glob(str(source))]  # noqa: PTH207 - may be absolute
    if not paths:
        raise InputError(f"{source}: no such .npz file; check the path")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(30), str(path)))


def _read_file(path: Path, network: Network) -> tuple[np.ndarray, np.ndarray | None]:
    with naming(path):
        arrays = {name.lower(): array for name, array in load_arrays(path).items()}
        if "demands" not in arrays:
            raise InputError(f"it holds {list(arrays)}; name the array of matrices 'demands'")
        demands = arrays["demands"]
        if "nodes" in arrays:
            demands = _in_network_order(demands, arrays["nodes"], network)
        demands = network.checked_series(demands)
        times = arrays.get("timestamps")
        return demands, None if times is None else _checked_times(times, len(demands))


def _in_network_order(demands: np.ndarray, nodes: np.ndarray, network: Network) -> np.ndarray:
    """Nodes that the file does not list send and receive nothing."""
    names = np.strings.decode(nodes, errors="replace") if nodes.dtype.kind == "S" else nodes
    indices = np.array([network.node_index(str(name)) for name in names.ravel()], int)
    if len(set(indices)) < len(indices):
        raise InputError("'nodes' repeats a name; list each node once")
    if demands.shape[-2:] != (len(indices),) * 2:
        raise InputError(
            f"'demands' has shape {demands.shape}, and 'nodes' has {len(indices)} names; "
            "give each node one row and one column"
        )
    if np.array_equal(indices, np.arange(network.num_nodes)):
        return demands
    ordered = np.zeros((*demands.shape[:-2], network.num_nodes, network.num_nodes), demands.dtype)
    ordered[..., indices[:, None], indices] = demands
    return ordered


def _checked_times(times: np.ndarray, count: int) -> np.ndarray:
    if times.size != count:
        raise InputError(f"{times.size} timestamps for {count} matrices; give one for each")
    if times.dtype.kind in "iufM":
        return times.ravel()
    try:
        # NumPy would take a date without dashes for a year, which sorts just as well.
        return np.strings.rstrip(times.ravel().astype(str), "Z").astype("datetime64")
    except ValueError as error:
        raise InputError(
            f"unclear timestamps ({error}); write them as 2005-01-31T23:45, or as numbers"
        ) from None
