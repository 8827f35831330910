"""The networks and traffic that the benchmarks share."""

from __future__ import annotations

from pathlib import Path

import numpy as np

import harp_jax as harp

# Tunnels per pair, as the papers use them.
TUNNELS = {"abilene": 8, "geant": 8, "germany50": 8, "uscarrier": 4, "kdl": 4, "asn2k": 4}

# Each case: the objective, the traffic, and its optimal MLU. Under `mlu`, light and heavy traffic
# are the same problem.
CASES = {
    "mlu": ("mlu", "plain", 0.8),
    "mlu-skewed": ("mlu", "skewed", 0.8),
    "mlu-fitted": ("mlu", "fitted", 0.8),
    "flow-light": ("max_flow", "plain", 0.8),
    "flow-heavy": ("max_flow", "plain", 3.0),
    "flow-skewed": ("max_flow", "skewed", 3.0),
    "flow-fitted": ("max_flow", "fitted", 1.3),
}


def read(data: str, name: str) -> tuple[harp.Network, np.ndarray]:
    """A network, with its last measured matrix, the one it carries, or else a gravity matrix."""
    if name == "germany50":
        network = harp.read_network("sndlib/germany50", default_capacity=1)
        return network, np.asarray(network.demands)
    network = harp.read_network(Path(data, name, "topology.json"))
    measured = Path(data, name, "demands.npz")
    series = harp.read_demands(measured, network) if measured.exists() else harp.gravity(network)
    return network, series[-1].astype(float)


def make_case(
    tunnels: harp.Tunnels, matrix: np.ndarray, case: str
) -> tuple[np.ndarray, np.ndarray]:
    """Returns demands and capacities."""
    _, traffic, load = CASES[case]
    network, random = tunnels.network, np.random.default_rng(2027)
    capacities = network.capacities
    if traffic == "skewed":
        matrix = matrix * random.lognormal(0, 2, matrix.shape)
    if traffic == "fitted":
        # Capacities within 10% of the loads of some routing put many links near the maximum.
        present = tunnels.hops > 0
        weights = random.random(present.shape) ** 3 * present
        flows = weights / weights.sum(1, keepdims=True) * matrix[tuple(tunnels.pairs.T)][:, None]
        on_hops = np.repeat(flows[present], tunnels.hops[present])
        loads = np.bincount(tunnels.links_of(present), on_hops, network.num_links)
        capacities = np.maximum(loads, 1e-4 * loads.max()) * random.uniform(0.9, 1.1, len(loads))
    optimum = harp.Router(network, tunnels, "pdhg", gap=0.01).route(matrix, capacities=capacities)
    return matrix * (load / optimum.value), capacities
