"""The search for all pairs' tunnels, beside `scipy.sparse.csgraph.yen` on a sample of pairs."""

from collections.abc import Sequence

import numpy as np
from absl import app, flags
from scipy import sparse
from scipy.sparse import csgraph

import harp_jax as harp
from benchmarks import instances, measure
from harp_jax.options import TUNNEL_RULES

_DATA = flags.DEFINE_string("data", "../shared/data", "Holds NETWORK/topology.json.")
_NETWORKS = flags.DEFINE_list("networks", "abilene,geant,uscarrier,kdl", "Which to time.")
_SAMPLE = flags.DEFINE_integer("sample", 1_000, "The most pairs that SciPy is timed on.")


def time_scipy(tunnels: harp.Tunnels) -> float:
    """Seconds for all pairs, scaled up from the sample."""
    network = tunnels.network
    graph = sparse.csr_array((np.ones(network.num_links), (network.sources, network.targets)))
    rows = np.random.default_rng(0).permutation(tunnels.num_pairs)[: _SAMPLE.value]
    lengths, seconds = measure.timed(
        lambda: [
            csgraph.yen(graph, *pair, tunnels.k, return_predecessors=True)[0]
            for pair in tunnels.pairs[rows].tolist()
        ]
    )
    for theirs, ours in zip(lengths, tunnels.hops[rows], strict=True):
        np.testing.assert_array_equal(theirs, ours[ours > 0])
    return seconds * tunnels.num_pairs / len(rows)


def run_network(name: str) -> None:
    network, k = instances.read(_DATA.value, name)[0], instances.TUNNELS[name]
    tunnels, seconds = harp.find_tunnels(network, k, "shortest"), {}
    for rule in TUNNEL_RULES:
        seconds[rule] = measure.timed(lambda rule=rule: harp.find_tunnels(network, k, rule))[1]
    scipy = time_scipy(tunnels)
    measure.print_row(
        [name, k, f"{tunnels.num_tunnels:,}", *seconds.values(), scipy, scipy / seconds["shortest"]]
    )


def main(_: Sequence[str]) -> None:
    measure.print_header(
        "Network", "K", "Tunnels", *(f"{rule}, s" for rule in TUNNEL_RULES), "SciPy, s", "Ratio"
    )
    for name in _NETWORKS.value:
        run_network(name)


if __name__ == "__main__":
    app.run(main)
