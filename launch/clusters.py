"""Training on one cluster of a changing WAN against three, judged on all after the sixth."""

import sys

from absl import flags

import harp_jax as harp
from harp_jax.cli.main import run_module
from harp_jax.datasets.history import during
from launch import experiment

define_flags = experiment.define_flags


def run(values: flags.FlagValues) -> None:
    inputs = experiment.one_network(values)
    clusters = inputs.periods(range(inputs.length))
    if len(clusters) < 7:
        raise harp.InputError("give --topology a history with 7 or more clusters")
    datasets = {"ABC": (clusters[:3], clusters[3:6])}
    for name, cluster in zip("ABC", clusters, strict=False):
        cut = len(cluster.times) * 3 // 4
        datasets[name] = [during([cluster], x) for x in (cluster.times[:cut], cluster.times[cut:])]
    models = {
        name: experiment.fit(values, name, harp.Recorded(*parts, values.predictor))[0]
        for name, parts in datasets.items()
    }
    test = during(clusters[6:], range(inputs.length)[-(values.test_matrices or inputs.length) :])
    comparison = experiment.compare(values, test, models | {"packaged": None})
    experiment.publish(values, "clusters", comparison)


if __name__ == "__main__":
    sys.exit(run_module(sys.modules[__name__]))
