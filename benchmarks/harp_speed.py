"""HARP's presets, through `Router.route` and the training step.

With --peer_python and --peer_checkout it times the authors' PyTorch code in the same run.
"""

import itertools
import tempfile
from collections.abc import Sequence

import jax
import numpy as np
from absl import app, flags

import harp_jax as harp
from benchmarks import instances, measure
from benchmarks.torch_peers import run_peer
from harp_jax.checkpoint import save_model
from harp_jax.models.base import ModelConfig
from harp_jax.training.config import Optimizer
from harp_jax.training.step import Trainer, TrainState

_DATA = flags.DEFINE_string("data", "../shared/data", "Holds NETWORK/topology.json.")
_NETWORKS = flags.DEFINE_list("networks", "abilene,geant,uscarrier,kdl", "Which to time.")
_PRESETS = flags.DEFINE_list("presets", "transfer,paper", "Which to time.")
_TRAINING = flags.DEFINE_bool("training", True, "Whether to time the training step too.")
_PEER_PYTHON = flags.DEFINE_string("peer_python", None, "A Python that can run the authors' code.")
_PEER_CHECKOUT = flags.DEFINE_string("peer_checkout", None, "A checkout of Purdue-ISL/HARP.")
_BESIDE_PEER = flags.DEFINE_list("beside_peer", "geant,uscarrier", "Where to time the authors too.")

# The authors' code needs 2 GB for each UsCarrier matrix of a training batch.
_TRAINING_BATCH = {"abilene": 32, "geant": 32, "uscarrier": 4, "kdl": 1}


def prepare(data: str, name: str) -> tuple[harp.Tunnels, np.ndarray]:
    network, matrix = instances.read(data, name)
    return harp.find_tunnels(network, instances.TUNNELS[name], "shortest"), matrix


def model(preset: str) -> tuple[ModelConfig, dict]:
    if preset == "transfer":
        return harp.load_model(harp.packaged())
    return harp.HarpConfig(), harp.init_weights(harp.HarpConfig(), jax.random.key(0))


def time_inference(data: str, name: str, preset: str) -> dict[str, float]:
    tunnels, matrix = prepare(data, name)
    with tempfile.TemporaryDirectory() as workdir:
        save_model(workdir, *model(preset))
        router = harp.Router(tunnels.network, tunnels, checkpoint=workdir)
    changes = (tunnels.network.capacities * (1 + step / 1e3) for step in itertools.count())
    cold, changed = measure.cold_and_warm(lambda: router.route(matrix, capacities=next(changes)))
    _, same = measure.cold_and_warm(lambda: router.route(matrix))
    stack = np.repeat(matrix[None], 8 * router.batch_size(), axis=0)
    _, batched = measure.cold_and_warm(lambda: router.route(stack))
    return {
        "new matrix, ms": 1e3 * same,
        "new capacities, ms": 1e3 * changed,
        "matrices a second": len(stack) / batched,
        "compilation, s": max(cold - changed, 0.0),
        "peak, GB": measure.device_gigabytes(),
    }


def time_training(data: str, name: str, preset: str) -> dict[str, float]:
    (tunnels, matrix), (sizes, params) = prepare(data, name), model(preset)
    plan = harp.TrainConfig(sizes, batch_size=_TRAINING_BATCH[name]).plan()
    optimizer, periods = Optimizer(sizes, plan), [harp.Period.whole(tunnels, matrix)]
    states, source = [TrainState(params, optimizer.init(params))], harp.Recorded(periods, periods)
    _, examples = source.batch(np.random.default_rng(0), plan.batch_size)
    trainer = Trainer(sizes, optimizer, source.buckets[0])

    def step() -> None:
        states[0] = jax.block_until_ready(trainer.update(states[0], examples))[0]

    cold, warm = measure.cold_and_warm(step)
    return {
        "training step, ms": 1e3 * warm,
        "its compilation, s": max(cold - warm, 0.0),
        "its peak, GB": measure.device_gigabytes(),
    }


def time_peer(data: str, name: str) -> dict[str, float]:
    tunnels, matrix = prepare(data, name)
    return run_peer(
        _PEER_PYTHON.value,
        "harp_peer",
        _PEER_CHECKOUT.value,
        tunnels,
        capacities=tunnels.network.capacities / 1e3,
        demands=tunnels.demands(matrix) / 1e3,
        batch=_TRAINING_BATCH[name] * _TRAINING.value,
    )


def main(_: Sequence[str]) -> None:
    for index, name in enumerate(_NETWORKS.value):
        rows = {}
        for preset in _PRESETS.value:
            rows[preset] = measure.in_new_process(time_inference, _DATA.value, name, preset)
            if _TRAINING.value:
                rows[preset] |= measure.in_new_process(time_training, _DATA.value, name, preset)
        columns = list(rows[_PRESETS.value[0]])
        if not index:
            measure.print_header("Network", "Model", *columns)
        for preset, ours in rows.items():
            measure.print_row([name, preset, *ours.values()])
        if _PEER_PYTHON.value and name in _BESIDE_PEER.value:
            theirs = time_peer(_DATA.value, name)
            measure.print_row([name, "the authors'", *map(theirs.get, columns)])
            for preset, ours in rows.items():
                ratios = (theirs[x] / ours[x] if x in theirs else None for x in columns)
                measure.print_row([name, f"over {preset}", *ratios])


if __name__ == "__main__":
    app.run(main)
