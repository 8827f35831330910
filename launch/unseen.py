"""The packaged weights, or a --checkpoint, on 100 networks that they never saw."""

import dataclasses
import sys

import numpy as np
from absl import flags

import harp_jax as harp
from harp_jax.cli.main import run_module
from harp_jax.datasets.catalogue import is_meshed, networks_of
from harp_jax.datasets.scenarios import Scenarios
from harp_jax.evaluation.report import format_cases
from launch import experiment


def define_flags(values: flags.FlagValues) -> None:
    experiment.define_flags(values, "transfer")
    flags.DEFINE_integer("networks", 100, "How many.", lower_bound=1, flag_values=values)
    flags.DEFINE_integer("most_nodes", 300, "The least is 20.", lower_bound=20, flag_values=values)


def problems(
    values: flags.FlagValues, split: str, networks: int, most_nodes: int, draws: int = 1
) -> list[harp.Period]:
    """Half have capacities fitted to their traffic, and under `max_flow` all are overloaded."""
    random = np.random.default_rng(values.seed)
    eligible = [
        (name, network)
        for name, network in networks_of(split).items()
        if 20 <= network.num_nodes <= most_nodes and is_meshed(network)
    ]
    chosen = [eligible[index] for index in random.permutation(len(eligible))[:networks]]
    all_tunnels = [
        harp.find_tunnels(
            dataclasses.replace(network, capacity_origin="stated"),
            values.k if network.num_nodes <= 100 else 4,
            values.tunnel_rule,
        )
        for _, network in chosen
    ]
    periods = []
    for (name, network), packed in zip(chosen, harp.pack(all_tunnels), strict=True):
        scenarios = Scenarios(packed.tunnels)
        for _ in range(draws):
            fitted, matrix = len(periods) % 2 == 1, np.zeros((network.num_nodes,) * 2)
            capacities, matrix[*packed.tunnels.pairs.T] = scenarios.draw(random, fitted=fitted)
            if values.objective == "max_flow":
                router = harp.Router(packed.network, packed, "pdhg", gap=0.01)
                matrix *= random.uniform(1.2, 4) / router.route(matrix, capacities=capacities).value
            label = f"{name}, {network.num_nodes} nodes{', fitted' if fitted else ''}"
            period = harp.Period.whole(packed.tunnels, matrix, capacities)
            periods.append(period._replace(name=label))
    return periods


def run(values: flags.FlagValues) -> None:
    periods = problems(values, "test", values.networks, values.most_nodes)
    comparison = experiment.compare(values, periods, {"harp": values.checkpoint})
    experiment.publish(values, f"unseen_{values.objective}", comparison, format_cases(comparison))


if __name__ == "__main__":
    sys.exit(run_module(sys.modules[__name__]))
