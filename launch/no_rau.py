"""HARP with and without its recurrent adjustment unit."""

import sys

from absl import flags

from harp_jax.cli.main import run_module
from launch import experiment

define_flags = experiment.define_flags


def run(values: flags.FlagValues) -> None:
    inputs = experiment.one_network(values)
    data = experiment.training_data(inputs, values.predictor)
    models = {
        "with RAU": experiment.fit(values, "with_rau", data)[0],
        "without RAU": experiment.fit(values, "without_rau", data, rau_steps=0)[0],
    }
    periods = inputs.periods(experiment.test_times(values, inputs))
    experiment.publish(values, "no_rau", experiment.compare(values, periods, models))


if __name__ == "__main__":
    sys.exit(run_module(sys.modules[__name__]))
