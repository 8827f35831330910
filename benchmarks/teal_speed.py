"""Teal and FlowAttune under max_flow, through `Router.route`, with ADMM and rounding.

With --peer_python and --peer_checkout it times the authors' Teal in the same run.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from absl import app, flags

import harp_jax as harp
from benchmarks import instances, measure
from benchmarks.torch_peers import run_peer
from harp_jax.checkpoint import save_model

_DATA = flags.DEFINE_string("data", "../shared/data", "Holds NETWORK/topology.json.")
_NETWORKS = flags.DEFINE_list("networks", "b4,uscarrier,kdl", "Which to time.")
_PEER_PYTHON = flags.DEFINE_string("peer_python", None, "A Python that can run the authors' code.")
_PEER_CHECKOUT = flags.DEFINE_string("peer_checkout", None, "A checkout of harvard-cns/teal.")

_MODELS = harp.TealConfig("max_flow", k=4), harp.FlowAttuneConfig("max_flow", k=4)


def prepare(data: str, name: str) -> tuple[harp.Tunnels, np.ndarray]:
    network, matrix = instances.read(data, name)
    if (listed := Path(data, name, "tunnels.json")).exists():
        return harp.read_tunnels(listed, network), matrix
    return harp.find_tunnels(network, 4, "disjoint"), matrix


def time_ours(data: str, name: str, config: harp.ModelConfig) -> list[float]:
    """The time does not depend on the weights."""
    tunnels, matrix = prepare(data, name)
    with tempfile.TemporaryDirectory() as workdir:
        save_model(workdir, config, jax.jit(config.init)(jax.random.key(0)))
        router = harp.Router(tunnels.network, tunnels, objective="max_flow", checkpoint=workdir)
    cold, warm = measure.cold_and_warm(lambda: router.route(matrix))
    return [1e3 * warm, max(cold - warm, 0.0), measure.device_gigabytes()]


def time_peer(data: str, name: str) -> list[float]:
    tunnels, matrix = prepare(data, name)
    return run_peer(
        _PEER_PYTHON.value,
        "teal_peer",
        _PEER_CHECKOUT.value,
        tunnels,
        capacities=tunnels.network.capacities,
        demands=tunnels.demands(matrix),
        admm_steps=_MODELS[0].admm_steps_for(tunnels),
    )


def main(_: Sequence[str]) -> None:
    measure.print_header("Network", "Model", "ms", "Compilation, s", "Peak, GB", "Ratio")
    for name in _NETWORKS.value:
        rows = {x.name: measure.in_new_process(time_ours, _DATA.value, name, x) for x in _MODELS}
        theirs = time_peer(_DATA.value, name) if _PEER_PYTHON.value else None
        for model, ours in rows.items():
            measure.print_row([name, model, *ours, theirs and theirs[0] / ours[0]])
        if theirs:
            measure.print_row([name, "the authors' Teal", *theirs, None])


if __name__ == "__main__":
    app.run(main)
