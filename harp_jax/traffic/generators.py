"""Demand matrices for networks that come without measurements."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from harp_jax import spilling
from harp_jax.network import Network, check_length
from harp_jax.progress import stage

_MEAN_UTILIZATION = 0.1
_NOISE = 0.25


def ones(network: Network) -> np.ndarray:
    """[1, nodes, nodes] A demand of 1 between every two nodes."""
    return 1 - np.eye(network.num_nodes)[None]


@stage("Generating")
def gravity(network: Network, times: Sequence[int] = (0,), *, seed: int = 0) -> np.ndarray:
    """[times, nodes, nodes] Demands in proportion to the capacity at both ends.

    Each node's weight varies by a log-normal factor from one matrix to the next, and so does each
    pair's demand. On shortest paths, the traffic would fill about a tenth of all capacity. A matrix
    depends on its time and the seed, but not on the other times or on the order of nodes.
    """
    size, ranks = network.num_nodes, network.name_ranks
    check_length(len(times), size)
    mean = sized(network, gravity_weights(network))
    series = spilling.zeros((len(times), size, size), np.float32)
    for matrix, time in zip(series, times, strict=True):
        random = np.random.default_rng([seed, time])
        noise = sum(random.normal(size=shape) for shape in [(size, 1), (1, size), (size, size)])
        matrix[:] = mean * np.exp(_NOISE * noise - 1.5 * _NOISE**2)[np.ix_(ranks, ranks)]
    return series


def gravity_weights(network: Network) -> np.ndarray:
    """[nodes, nodes] The capacity that leaves the source times that which enters the target."""
    ends = network.sources, network.targets
    return np.outer(*(np.bincount(nodes, network.capacities, network.num_nodes) for nodes in ends))


def sized(network: Network, weights: np.ndarray) -> np.ndarray:
    """Demands in these proportions that would fill a tenth of all capacity on shortest paths."""
    size, weights = network.num_nodes, weights * ones(network)[0]
    links = sparse.csr_array((network.capacities, (network.sources, network.targets)), (size, size))
    hops = csgraph.shortest_path(links > 0, unweighted=True)
    traffic = (weights * np.where(np.isfinite(hops), hops, 0)).sum()
    return weights * (_MEAN_UTILIZATION * network.capacities.sum() / (traffic or 1))
