"""Train a model into --workdir; running it again resumes."""

import dataclasses
from typing import TYPE_CHECKING

from absl import flags

from harp_jax import options
from harp_jax.cli.shared_flags import define_input_flags, define_many_flags
from harp_jax.errors import InputError

if TYPE_CHECKING:
    from harp_jax.training.loop import TrainConfig

_SIZES = {
    "gcn_layers": "Graph convolution layers. Default: 2 in the transfer preset, 3 in the paper's.",
    "rau_steps": "Steps of the recurrent adjustment unit. Default: 16, and 7 in the paper's.",
    "width": "Of each link's state in the transfer preset. Default: 24.",
    "attention_layers": "Set transformer layers of the paper preset. Default: 2.",
    "hidden_layers": "Hidden layers of the paper preset's MLP1 and RAU. Default: 2.",
}
_TRAINING = {
    "steps": (2_000, "Optimizer updates."),
    "batch_size": (32, "Matrices in each update, over all devices."),
    "validate_every": (100, "Steps from one validation and checkpoint to the next."),
}


def define_flags(values: flags.FlagValues) -> None:
    define_input_flags(values)
    define_many_flags(values)
    flags.DEFINE_bool(
        "corpus",
        False,
        "In place of a topology, use the networks and traffic that the packaged weights saw.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "workdir",
        None,
        "The folder for the model and the state to resume from.",
        flag_values=values,
    )
    flags.DEFINE_enum("model", "harp", options.MODELS, "What to train.", flag_values=values)
    flags.DEFINE_enum(
        "preset",
        None,
        options.PRESETS,
        "HARP's variant. Default: that of --checkpoint, or else transfer.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "checkpoint",
        None,
        "A workdir to fine-tune. Default: the packaged weights, where they fit the model.",
        flag_values=values,
    )
    flags.DEFINE_bool("from_scratch", False, "Start from random weights.", flag_values=values)
    for name, (default, description) in _TRAINING.items():
        flags.DEFINE_integer(name, default, description, flag_values=values)
    flags.DEFINE_float(
        "learning_rate",
        None,
        "The peak, from which it decays. Default: 0.007, or 0.002 to fine-tune.",
        flag_values=values,
    )
    for name, description in _SIZES.items():
        flags.DEFINE_integer(name, None, description, flag_values=values)
    flags.DEFINE_list(
        "without",
        None,
        f"For an ablation of the transfer preset: any of {','.join(options.ADDITIONS)}.",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    from harp_jax.cli.inputs import read_inputs
    from harp_jax.cli.outputs import print_summary
    from harp_jax.datasets.corpus import Corpus
    from harp_jax.datasets.history import split_periods
    from harp_jax.datasets.recorded import Recorded
    from harp_jax.objectives import BY_NAME
    from harp_jax.training.loop import train_on

    if not values.workdir:
        raise InputError("nowhere to keep the model; give --workdir a folder")
    config, lines = build_config(values), []
    source: Corpus | Recorded
    if values.corpus:
        if values.topology or values.topologies or values.demands or values.predictor:
            raise InputError("--corpus has its own networks and traffic; leave the others out")
        source, data = Corpus(BY_NAME[values.objective]), "the corpus"
    else:
        periods = []
        for inputs in read_inputs(values):
            periods += (own := inputs.periods(range(inputs.length)))
            lines += inputs.describe(own)
        source = Recorded(*split_periods(periods), values.predictor)
        data = f"{sum(len(period.times) for period in periods):,} matrices"
        data += f", seen as {values.predictor} forecasts" if values.predictor else ""
    result = train_on(config, source, values.workdir, progress=True)
    resumed = f", resumed from step {result.resumed_from:,}" if result.resumed_from else ""
    start = values.checkpoint or f"{'packaged' if config.checkpoint else 'random'} weights"
    score = f"a mean validation {values.objective} of {result.best_value:.5g}"
    print_summary(
        [
            *lines,
            ("Model", f"the {config.model.preset} preset, from {start}"),
            ("Trained", f"{result.steps:,} steps on {data}{resumed}"),
            ("Kept", f"step {result.best_step:,}, with {score}"),
            ("Use with", f"--checkpoint={values.workdir}"),
        ]
    )


def build_config(values: flags.FlagValues) -> "TrainConfig":
    from harp_jax.checkpoint import CONFIGS, load_model, packaged
    from harp_jax.training.loop import TrainConfig

    checkpoint = values.checkpoint
    if checkpoint and values.from_scratch:
        raise InputError("--checkpoint and --from_scratch both say where to start; give one")
    model = CONFIGS[values.preset or "transfer"](values.objective)
    if checkpoint:
        saved, _ = load_model(checkpoint, values.objective)
        model = saved if values.preset in (None, saved.preset) else model
    given = {name: getattr(values, name) for name in (*_SIZES, "without")}
    sizes = {name: value for name, value in given.items() if value is not None}
    if foreign := [name for name in sizes if not hasattr(model, name)]:
        (other,) = set(options.PRESETS) - {model.preset}
        raise InputError(
            f"--{foreign[0]} is not of the {model.preset} preset; give --preset={other}"
        )
    model = dataclasses.replace(model, **sizes)
    if not (checkpoint or values.from_scratch) and model.preset == "transfer":
        saved, _ = load_model(packaged(values.objective))
        fits = saved.weight_shapes() == model.weight_shapes()
        checkpoint = packaged(values.objective) if fits else None
    settings = {name: getattr(values, name) for name in (*_TRAINING, "learning_rate", "seed")}
    return TrainConfig(model, checkpoint=checkpoint, **settings)
