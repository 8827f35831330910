"""Models that saw only the intact network, under each link's failure or under partial ones."""

import sys

import numpy as np
from absl import flags

import harp_jax as harp
from harp_jax.cli.inputs import Inputs
from harp_jax.cli.main import run_module
from harp_jax.datasets.graphs import cables_of
from harp_jax.evaluation.report import format_cases
from launch import experiment


def define_flags(values: flags.FlagValues) -> None:
    experiment.define_flags(values)
    define_partial_flag(values)
    flags.DEFINE_bool("train", True, "Train a model beside the packaged one.", flag_values=values)


def define_partial_flag(values: flags.FlagValues) -> None:
    flags.DEFINE_integer(
        "partial",
        None,
        "So many cases in which a random link loses 50 to 90%; the paper has 40.",
        lower_bound=1,
        flag_values=values,
    )


def failures_of(network: harp.Network, partial: int | None, seed: int) -> list[str]:
    names = [f"{network.nodes[a]}:{network.nodes[b]}" for a, b in cables_of(network)[0].T]
    if partial is None:
        return names
    random = np.random.default_rng(seed)
    return [f"{random.choice(names)}={random.uniform(0.1, 0.5):.2f}" for _ in range(partial)]


def periods_of(values: flags.FlagValues, inputs: Inputs) -> list[harp.Period]:
    return [
        period._replace(name=failure)
        for failure in failures_of(inputs.network, values.partial, values.seed)
        for period in inputs.periods(experiment.test_times(values, inputs), [failure])
    ]


def title(values: flags.FlagValues) -> str:
    return "partial_failures" if values.partial else "failures"


def run(values: flags.FlagValues) -> None:
    inputs, models = experiment.one_network(values), {"packaged": None}
    if values.train:
        data = experiment.training_data(inputs, values.predictor)
        models["trained"], _ = experiment.fit(values, "intact", data)
    comparison = experiment.compare(values, periods_of(values, inputs), models)
    experiment.publish(values, title(values), comparison, format_cases(comparison))


if __name__ == "__main__":
    sys.exit(run_module(sys.modules[__name__]))
