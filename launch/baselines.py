"""HARP beside DOTE and Teal, each tuned on the same data, under the HARP paper's changes."""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from absl import flags

import harp_jax as harp
from harp_jax.cli.inputs import Inputs
from harp_jax.cli.main import run_module
from harp_jax.datasets.history import during
from harp_jax.evaluation.report import format_cases
from harp_jax.traffic.splits import split_series
from launch import experiment, failures, search
from launch.shuffled import shuffled


def define_flags(values: flags.FlagValues) -> None:
    search.define_flags(values)
    failures.define_partial_flag(values)
    values.set_default("window", 0)
    values["window"].help = "dote: earlier matrices to read; 0 for the one that it routes."
    flags.DEFINE_list("models", ["harp", "dote", "teal"], "Which to train.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    inputs = experiment.one_network(values)
    periods = inputs.periods(range(inputs.length))
    if len(periods) > 1:
        _on_a_changing_wan(values, periods)
    else:
        _on_one_network(values, inputs)


def _on_one_network(values: flags.FlagValues, inputs: Inputs) -> None:
    models, rankings = _tuned(
        values, values.models, experiment.training_data(inputs, values.predictor)
    )
    times = experiment.test_times(values, inputs)
    (period,) = inputs.periods(times)
    changed = {
        "unchanged": period,
        "shuffled": period._replace(
            tunnels=shuffled(period.tunnels, np.random.default_rng(values.seed))
        ),
        "transposed": period._replace(series=period.series[:].swapaxes(1, 2)),
    }
    for name, each in changed.items():
        comparison = experiment.compare(values, [each], models)
        experiment.publish(values, name, comparison, *rankings if each is period else [])
    comparison = experiment.compare(values, failures.periods_of(values, inputs), models)
    experiment.publish(values, failures.title(values), comparison, format_cases(comparison))


def _on_a_changing_wan(values: flags.FlagValues, clusters: list[harp.Period]) -> None:
    """DOTE fits one set of pairs, so as in the paper it is compared within one cluster alone."""
    largest, last = max(clusters, key=lambda x: len(x.times)), values.test_matrices or 0
    if len(clusters) < 7 or len(largest.times) < 8:
        raise harp.InputError("give a history with 7 or more clusters, one of 8 or more matrices")
    train, validation, test, _ = (
        during([largest], largest.times[part.start : part.stop])
        for part in split_series(len(largest.times)).values()
    )
    portable = [name for name in values.models if name != "dote"]
    settings = {
        "one_cluster": (values.models, train, validation, test),
        "all_clusters": (portable, clusters[:3], clusters[3:6], clusters[6:]),
    }
    for name, (names, train, validation, test) in settings.items():
        data = harp.Recorded(train, validation, values.predictor)
        models, rankings = _tuned(values, names, data, f"{name}/")
        test = during(test, range(test[-1].times.stop)[-last:])
        experiment.publish(values, name, experiment.compare(values, test, models), *rankings)


def _tuned(
    values: flags.FlagValues, names: Iterable[str], data: harp.Recorded, prefix: str = ""
) -> tuple[dict[str, Path | None], list[str]]:
    results = {
        name: search.tune(values, experiment.config_of(values, name), data, f"{prefix}{name}/")
        for name in names
    }
    models: dict[str, Path | None] = {name: best for name, (best, _) in results.items()}
    return models | {"packaged": None}, [ranking for _, ranking in results.values()]


if __name__ == "__main__":
    sys.exit(run_module(sys.modules[__name__]))
