"""Series of demand matrices in .npz files."""

import numpy as np

from harp_jax.errors import InputError
from harp_jax.files import PathLike
from harp_jax.formats.times import read_times
from harp_jax.formats.traffic import Traffic, in_network_order
from harp_jax.network import Network
from harp_jax.npz import load_arrays
from harp_jax.units import read_unit


def read_npz_demands(path: PathLike, network: Network) -> Traffic:
    """A file holds `demands`, and may hold `nodes`, `timestamps` and `unit`."""
    arrays = {name.lower(): array for name, array in load_arrays(path, "demands").items()}
    if "demands" not in arrays:
        raise InputError(f"it holds {list(arrays)}; name the array of matrices 'demands'")
    demands = arrays["demands"]
    if "nodes" in arrays:
        indices = np.array([network.node_index(name) for name in _texts(arrays["nodes"])], int)
        if len(set(indices)) < len(indices):
            raise InputError("'nodes' repeats a name; list each node once")
        if demands.shape[-2:] != (len(indices),) * 2:
            raise InputError(
                f"'demands' has shape {demands.shape}, and 'nodes' has {len(indices)} names; "
                "give each node one row and one column"
            )
        demands = in_network_order(demands, indices, network.num_nodes)
    series, times = network.checked_series(demands), arrays.get("timestamps")
    if times is not None and times.size != len(series):
        raise InputError(f"{times.size} timestamps for {len(series)} matrices; give one for each")
    if times is not None and times.dtype.kind not in "iufM":
        times = read_times(_texts(times), "timestamp {}".format)
    unit = read_unit(" ".join(_texts(arrays["unit"])) if "unit" in arrays else None)
    return Traffic(series, None if times is None else times.ravel(), unit)


def _texts(array: np.ndarray) -> list[str]:
    texts = np.strings.decode(array, errors="replace") if array.dtype.kind == "S" else array
    return [str(text) for text in texts.ravel()]
