"""HARP-Pred: a model fine-tuned on each predictor's forecasts, beside an LP on the same."""

import sys

from absl import flags

from harp_jax.cli.main import run_module
from harp_jax.options import PREDICTORS
from launch import experiment


def define_flags(values: flags.FlagValues) -> None:
    experiment.define_flags(values, "transfer")


def run(values: flags.FlagValues) -> None:
    inputs = experiment.one_network(values)
    periods = inputs.periods(experiment.test_times(values, inputs))
    for name in [values.predictor] if values.predictor else PREDICTORS:
        model, _ = experiment.fit(values, name, experiment.training_data(inputs, name))
        models = {"fine-tuned": model, "packaged": None}
        comparison = experiment.compare(values, periods, models, solvers=["highs"], predictor=name)
        experiment.publish(values, name, comparison)


if __name__ == "__main__":
    sys.exit(run_module(sys.modules[__name__]))
