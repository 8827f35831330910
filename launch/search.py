"""The HARP paper's search (A.2): what validates best is judged on the test split."""

import itertools
import random
import sys
from pathlib import Path

from absl import flags

import harp_jax as harp
from harp_jax.cli import train
from harp_jax.cli.main import run_module
from harp_jax.datasets.source import Source
from launch import experiment

_HARP = {
    "rau_steps": (3, 7, 14),
    "learning_rate": (1e-3, 2e-3, 4e-3, 7e-3),
    "batch_size": (32, 256),
}
_TEAL = {
    "learning": ("coma", "direct"),
    "layers": (6, 8),
    "samples": (5, 10),
    "learning_rate": (1e-4, 5e-4, 1e-3),
    "batch_size": (32, 256),
    "seed": (0, 1, 2),
}
GRIDS = {
    "paper": {"gcn_layers": (2, 3, 6), "attention_layers": (2, 3), **_HARP},
    "transfer": _HARP,
    "teal": _TEAL,
    "flowattune": _TEAL,
    "dote": {"learning_rate": (2e-5, 5e-5, 5e-4, 1e-3, 3e-3, 5e-3), "batch_size": (32, 256)},
}


def define_flags(values: flags.FlagValues) -> None:
    experiment.define_flags(values)
    flags.DEFINE_integer(
        "trials",
        None,
        "Try only so many points of the grid, at random, besides the model's defaults.",
        lower_bound=0,
        flag_values=values,
    )


def tune(
    values: flags.FlagValues, config: harp.TrainConfig, data: Source, prefix: str = ""
) -> tuple[Path, str]:
    """The workdir that validates best, and the ranking."""
    # A flag that is given fixes its axis.
    axes = GRIDS.get(config.model.preset, {})
    grid = {x: [values[x].value] if values[x].present else axis for x, axis in axes.items()}
    points = [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]
    # Only COMA draws samples.
    points = [
        x for x in points if x.get("learning") != "direct" or x["samples"] == grid["samples"][0]
    ]
    random.Random(values.seed).shuffle(points)
    named = {"-".join(map(str, x.values())): x for x in points[: values.trials] if x}
    trials = []
    for name, point in (named | {"defaults": {}}).items():
        workdir, result = experiment.fit(values, prefix + name, data, config, **point)
        trials.append((result.best_value, workdir))
    trials.sort(reverse=values.objective == "max_flow")
    ranking = [f"Validation {values.objective} of {config.model.name}, by {'-'.join(grid)}"]
    ranking += [f"{value:<12.6g}{workdir.name}" for value, workdir in trials]
    return trials[0][1], "\n".join(ranking)


def run(values: flags.FlagValues) -> None:
    inputs = experiment.one_network(values)
    data = experiment.training_data(inputs, values.predictor)
    best, ranking = tune(values, train.build_config(values), data)
    periods = inputs.periods(experiment.test_times(values, inputs))
    comparison = experiment.compare(values, periods, {"best": best, "packaged": None})
    experiment.publish(values, "search", comparison, ranking)


if __name__ == "__main__":
    sys.exit(run_module(sys.modules[__name__]))
