"""The dataset layout of HARP's authors.

manifest/NAME_manifest.txt      One line a snapshot: its topology, pairs and matrix.
topologies/NAME/*.json          Node-link JSON.
pairs/NAME/*.pkl                [pairs, 2] Node ids.
traffic_matrices/NAME/*.pkl     [pairs, 1] Demands, in that order.
"""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harp_jax import spilling
from harp_jax.errors import InputError
from harp_jax.files import PathLike, naming, read_text
from harp_jax.formats.pickles import load_pickled_array
from harp_jax.formats.traffic import Traffic, node_indices, summed
from harp_jax.network import Network

MANIFEST_LINE = re.compile(r"\s*([^,]+\.json)\s*,\s*([^,]+\.pkl)\s*,\s*([^,]+\.pkl)\s*")


class Snapshot(NamedTuple):
    topology: Path
    pairs: Path
    demands: Path


def read_manifest(path: PathLike) -> list[Snapshot]:
    return _manifest(Path(path).resolve(), Path(path).stat().st_mtime_ns)


def manifest_demands(path: PathLike, network: Network) -> Traffic:
    # Thousands of snapshots share one list of pairs.
    ends = functools.cache(lambda pair_list: _ends(pair_list, network))

    def read(snapshot: Snapshot) -> np.ndarray:
        with naming(snapshot.demands):
            demands = load_pickled_array(snapshot.demands)
            return _matrix(demands, snapshot.pairs, ends(snapshot.pairs), network)

    return Traffic(spilling.concatenated(map(read, read_manifest(path))))


def listed_demands(path: PathLike, demands: np.ndarray, network: Network) -> Traffic:
    """One file of `traffic_matrices`, whose pairs are found by its place in the layout."""
    path = Path(path).resolve()
    root, name = path.parent.parent.parent, path.parent.name
    lists = list((root / "pairs" / name).glob("*.pkl"))
    if len(lists) > 1 and (manifest := root / "manifest" / f"{name}_manifest.txt").exists():
        lists = list({x.pairs for x in read_manifest(manifest) if x.demands == path})
    if len(lists) != 1:
        raise InputError(
            f"it lists {demands.size:,} demands but not their pairs; keep it in "
            "traffic_matrices/NAME beside pairs/NAME, or give its manifest as --demands"
        )
    return Traffic(_matrix(demands, lists[0], _ends(lists[0], network), network))


@functools.lru_cache(1)
def _manifest(path: Path, _version: int) -> list[Snapshot]:
    """Each of a folder's thousands of matrices may ask for it."""
    name, snapshots = path.stem.removesuffix("_manifest"), []
    folders = [path.parent.parent / x / name for x in ("topologies", "pairs", "traffic_matrices")]
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if match := MANIFEST_LINE.fullmatch(line):
            snapshots.append(Snapshot(*map(Path.joinpath, folders, match.groups())))
        elif line.strip():
            raise InputError(f"line {number} is incomplete; write it as t1.json,t1.pkl,t1.pkl")
    return snapshots


def _ends(pair_list: Path, network: Network) -> np.ndarray:
    """The list, with node indices in place of ids."""
    with naming(pair_list):
        pairs = load_pickled_array(pair_list)
        ids, codes = np.unique(pairs, return_inverse=True)
        return node_indices(network, [f"{x:.15g}" for x in ids], lambda _: "a pair")[codes]


def _matrix(demands: np.ndarray, pair_list: Path, ends: np.ndarray, network: Network) -> np.ndarray:
    if ends.shape != (demands.size, 2):
        raise InputError(
            f"{pair_list}: its shape is {ends.shape}, and there are {demands.size:,} demands; "
            "give two nodes for each"
        )
    traffic = summed(network.num_nodes, 0, ends[:, 0], ends[:, 1], demands.ravel())
    return network.checked_series(traffic.series)
