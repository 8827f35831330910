"""HARP as published, through `Router.route` and the training step. Weights do not affect speed.

With --peer_python and --peer_checkout it times the authors' PyTorch code in the same run.
"""

import itertools
import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from absl import app, flags

import harp_jax as harp
from benchmarks import instances, measure
from harp_jax.checkpoint import save_model
from harp_jax.training.loop import build_optimizer
from harp_jax.training.step import TrainState, compile_step

_DATA = flags.DEFINE_string("data", "../shared/data", "Holds NETWORK/topology.json.")
_NETWORKS = flags.DEFINE_list("networks", "abilene,geant,uscarrier,kdl", "Which to time.")
_PEER_PYTHON = flags.DEFINE_string("peer_python", None, "A Python that can run the authors' code.")
_PEER_CHECKOUT = flags.DEFINE_string("peer_checkout", None, "A checkout of Purdue-ISL/HARP.")

# The authors' code needs 2 GB for each UsCarrier matrix of a training batch.
_TRAINING_BATCH = {"abilene": 32, "geant": 32, "uscarrier": 4, "kdl": 1}
_STACK = {"abilene": 512, "geant": 512, "uscarrier": 16, "kdl": 2}
_BESIDE_PEER = ("geant", "uscarrier")


def prepare(data: str, name: str) -> tuple[harp.Tunnels, np.ndarray, dict]:
    network, matrix = instances.read(data, name)
    tunnels = harp.find_tunnels(network, instances.TUNNELS[name], "shortest")
    return tunnels, matrix, harp.init_weights(harp.HarpConfig(), jax.random.key(0))


def time_inference(data: str, name: str) -> dict[str, float]:
    tunnels, matrix, params = prepare(data, name)
    with tempfile.TemporaryDirectory() as workdir:
        save_model(workdir, harp.HarpConfig(), params)
        router = harp.Router(tunnels.network, tunnels, checkpoint=workdir)
    changes = (tunnels.network.capacities * (1 + step / 1e3) for step in itertools.count())
    cold, changed = measure.cold_and_warm(lambda: router.route(matrix, capacities=next(changes)))
    _, same = measure.cold_and_warm(lambda: router.route(matrix))
    stack = np.repeat(matrix[None], _STACK[name], axis=0)
    _, batched = measure.cold_and_warm(lambda: router.route(stack))
    return {
        "new matrix, ms": 1e3 * same,
        "new capacities, ms": 1e3 * changed,
        "matrices a second": len(stack) / batched,
        "compilation, s": max(cold - changed, 0.0),
        "peak, GB": measure.peak_gigabytes(),
    }


def time_training(data: str, name: str) -> dict[str, float]:
    tunnels, matrix, params = prepare(data, name)
    config = harp.TrainConfig(batch_size=_TRAINING_BATCH[name])
    optimizer = build_optimizer(config)
    state = TrainState(params, optimizer.init(params))
    demands = harp.pair_demands(tunnels, np.repeat(matrix[None], config.batch_size, axis=0))
    capacities, layout = harp.link_values(tunnels.network.capacities), harp.build_layout(tunnels)
    network = jax.jit(harp.Problem.create)(harp.build_table(tunnels), capacities, demands[0])
    step, compilation = measure.timed(
        lambda: compile_step(config.model, optimizer, state, layout, network, config.batch_size)
    )
    _, warm = measure.cold_and_warm(lambda: jax.block_until_ready(step(state, demands)))
    return {
        "training step, ms": 1e3 * warm,
        "its compilation, s": compilation,
        "its peak, GB": measure.peak_gigabytes(),
    }


def time_peer(data: str, name: str) -> dict[str, float]:
    tunnels, matrix, _ = prepare(data, name)
    network, table = tunnels.network, tunnels.padded()
    with tempfile.TemporaryDirectory() as folder:
        case = Path(folder, "case.npz")
        np.savez(
            case,
            table=np.where(table[..., :1] < 0, table[:, :1], table),  # It needs K for each pair.
            ends=[network.sources, network.targets],
            capacities=network.capacities / 1e3,
            demands=matrix[tuple(tunnels.pairs.T)] / 1e3,
            batch=_TRAINING_BATCH[name],
        )
        command = [_PEER_PYTHON.value, "-m", "benchmarks.harp_peer", _PEER_CHECKOUT.value, case]
        return json.loads(subprocess.check_output(command))


def main(_: Sequence[str]) -> None:
    for index, name in enumerate(_NETWORKS.value):
        ours = measure.in_new_process(time_inference, _DATA.value, name)
        ours |= measure.in_new_process(time_training, _DATA.value, name)
        if not index:
            measure.print_header("Network", *ours)
        measure.print_row([name, *ours.values()])
        if _PEER_PYTHON.value and name in _BESIDE_PEER:
            theirs = time_peer(_DATA.value, name)
            measure.print_row(["the authors'", *map(theirs.get, ours)])
            measure.print_row(
                ["ratio", *(theirs[x] / ours[x] if x in theirs else None for x in ours)]
            )


if __name__ == "__main__":
    app.run(main)
