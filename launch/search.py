"""The paper's hyperparameter search (A.2): the best on validation is judged on the test split."""

import itertools
import random
import sys

from absl import flags

from harp_jax.cli.main import run_module
from launch import experiment

GRID = {
    "gcn_layers": (2, 3, 6),
    "attention_layers": (2, 3),
    "rau_steps": (3, 7, 14),
    "learning_rate": (1e-3, 2e-3, 4e-3, 7e-3),
    "batch_size": (32, 256),
}


def define_flags(values: flags.FlagValues) -> None:
    experiment.define_flags(values)
    flags.DEFINE_integer(
        "trials", 288, "Try only so many, at random.", lower_bound=1, flag_values=values
    )


def run(values: flags.FlagValues) -> None:
    inputs = experiment.one_network(values)
    data = experiment.training_data(inputs, values.predictor)
    # A flag that is given fixes its axis.
    grid = {x: [values[x].value] if values[x].present else axis for x, axis in GRID.items()}
    if values.preset != "paper":
        del grid["attention_layers"], grid["gcn_layers"]
    points = list(itertools.product(*grid.values()))
    random.Random(values.seed).shuffle(points)
    trials = []
    for point in points[: values.trials]:
        name = "-".join(map(str, point))
        workdir, result = experiment.fit(values, name, data, **dict(zip(grid, point, strict=True)))
        trials.append((result.best_value, workdir))
    trials.sort(reverse=values.objective == "max_flow")
    ranking = [f"Validation {values.objective}, by {'-'.join(grid)}"]
    ranking += [f"{value:<12.6g}{workdir.name}" for value, workdir in trials]
    periods = inputs.periods(experiment.test_times(values, inputs))
    comparison = experiment.compare(values, periods, {"best": trials[0][1], "packaged": None})
    experiment.publish(values, "search", comparison, "\n".join(ranking))


if __name__ == "__main__":
    sys.exit(run_module(sys.modules[__name__]))
