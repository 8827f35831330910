"""Each pair's tunnels in the order of training, and shuffled."""

import dataclasses
import sys

import numpy as np
from absl import flags

import harp_jax as harp
from harp_jax.cli.main import run_module
from launch import experiment

define_flags = experiment.define_flags


def shuffled(tunnels: harp.Tunnels, random: np.random.Generator) -> harp.Tunnels:
    order = random.random(tunnels.hops.shape).argsort(1)
    starts, hops = (np.take_along_axis(x, order, 1) for x in (tunnels.starts, tunnels.hops))
    return dataclasses.replace(tunnels, starts=starts, hops=hops)


def run(values: flags.FlagValues) -> None:
    inputs, random = experiment.one_network(values), np.random.default_rng(values.seed)
    model, _ = experiment.fit(values, "intact", experiment.training_data(inputs, values.predictor))
    periods = inputs.periods(experiment.test_times(values, inputs))
    same = experiment.compare(values, periods, {"trained": model, "packaged": None})
    periods = [period._replace(tunnels=shuffled(period.tunnels, random)) for period in periods]
    models = {"trained, shuffled": model, "packaged, shuffled": None}
    scores = same.scores + experiment.compare(values, periods, models).scores
    experiment.publish(values, "shuffled", same._replace(scores=scores))


if __name__ == "__main__":
    sys.exit(run_module(sys.modules[__name__]))
