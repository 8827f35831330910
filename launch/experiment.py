"""What the experiments share: the flags of `harp train`, a training run, and their reports."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

import harp_jax as harp
from harp_jax.cli import train
from harp_jax.cli.inputs import Inputs, read_inputs
from harp_jax.datasets.history import split_periods
from harp_jax.datasets.source import Source
from harp_jax.evaluation import report
from harp_jax.evaluation.comparison import Comparison
from harp_jax.files import write_text
from harp_jax.models.registry import CONFIGS
from harp_jax.options import check_choice
from harp_jax.traffic.splits import split_series
from harp_jax.training.loop import TrainResult


def define_flags(values: flags.FlagValues, preset: str = "paper") -> None:
    train.define_training_flags(values, preset)
    values["workdir"].help = "The folder for the models, tables and plots."
    flags.DEFINE_integer(
        "test_matrices", None, "Use only the last so many.", lower_bound=1, flag_values=values
    )


def folder(values: flags.FlagValues) -> Path:
    if not values.workdir:
        raise harp.InputError("nowhere to keep the results; give --workdir a folder")
    Path(values.workdir).mkdir(parents=True, exist_ok=True)
    return Path(values.workdir)


def one_network(values: flags.FlagValues) -> Inputs:
    if values.topologies:
        raise harp.InputError("this experiment is for one network; give --topology")
    return read_inputs(values)[0]


def training_data(inputs: Inputs, predictor: str | None) -> harp.Recorded:
    return harp.Recorded(*split_periods(inputs.periods(range(inputs.length))), predictor)


def test_times(values: flags.FlagValues, inputs: Inputs) -> range:
    return split_series(inputs.length)["test"][-(values.test_matrices or inputs.length) :]


def config_of(values: flags.FlagValues, model: str) -> harp.TrainConfig:
    """One of several models, from random weights. It takes those of the flags that it has."""
    preset = values.preset if model == "harp" else model
    check_choice("model", preset, CONFIGS)
    sizes = {x: y for x, y in train.model_settings(values).items() if hasattr(CONFIGS[preset], x)}
    return harp.TrainConfig(
        CONFIGS[preset](values.objective, **sizes), **train.training_settings(values)
    )


def fit(
    values: flags.FlagValues,
    name: str,
    data: Source,
    config: harp.TrainConfig | None = None,
    **changes: Any,
) -> tuple[Path, TrainResult]:
    """Trains as `config` or the flags say, but for these changes to the model or its training."""
    config = config or train.build_config(values)
    sizes = {key: changes.pop(key) for key in list(changes) if hasattr(config.model, key)}
    config = dataclasses.replace(config, **changes)
    config = dataclasses.replace(config, model=dataclasses.replace(config.model, **sizes))
    workdir = folder(values) / name
    return workdir, harp.train_on(config, data, workdir, progress=True)


def compare(
    values: flags.FlagValues,
    periods: Sequence[harp.Period],
    models: Mapping[str, Path | None],
    *,
    solvers: Sequence[str] = (),
    predictor: str | None = None,
    batched: bool = True,
) -> Comparison:
    """Models by their labels, where None stands for the packaged weights, and other methods."""
    methods = {label: (None if path else "harp", path) for label, path in models.items()}
    methods |= {name: (name, None) for name in solvers}

    def routers_for(tunnels: Any) -> dict[str, harp.Router]:
        return {
            label: harp.Router(tunnels.network, tunnels, method, values.objective, checkpoint=path)
            for label, (method, path) in methods.items()
        }

    return harp.evaluate_periods(
        periods,
        routers_for,
        predictor=predictor or values.predictor,
        batched=batched,
        progress=True,
    )


def publish(values: flags.FlagValues, name: str, comparison: Comparison, *more: str) -> None:
    """Writes NAME.txt, which it also prints, NAME.csv and their plots."""
    text = "\n\n".join([f"{name}: {report.format_table(comparison)}", *more])
    report.write(folder(values) / f"{name}.csv", comparison)
    write_text(folder(values) / f"{name}.txt", text + "\n")
    print(text, flush=True)
