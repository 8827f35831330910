"""Train a model into --workdir; running it again resumes."""

import dataclasses
from typing import TYPE_CHECKING, Any

from absl import flags

from harp_jax import options
from harp_jax.cli.hosts import define_host_flags, join_hosts
from harp_jax.cli.shared_flags import define_input_flags, define_many_flags
from harp_jax.errors import InputError

if TYPE_CHECKING:
    from harp_jax.models.base import ModelConfig
    from harp_jax.training.config import TrainConfig

# Each sets the field of that name, in a model that has it.
_SIZES = {
    "gcn_layers": "harp: graph convolutions. Default: 2 in the transfer preset, 3 in the paper's.",
    "rau_steps": "harp: steps of the recurrent adjustment unit. Default: 16, and 7 in the paper's.",
    "width": "harp: of each link's state in the transfer preset. Default: 24.",
    "attention_layers": "harp: set transformer layers of the paper preset. Default: 2.",
    "hidden_layers": "Of the paper preset's MLP1 and RAU (2), or of dote (4).",
    "layers": "flowattune and teal: FlowGNN layers. Default: 6.",
    "samples": "flowattune and teal: COMA's alternatives to each action. Default: 5.",
    "admm_steps": "flowattune and teal, under max_flow. Default: 2 below 100 nodes, else 5.",
    "heads": "flowattune: attention heads. Default: 1.",
    "window": "dote: earlier matrices to read; 0 for the one that it routes. Default: 12.",
}
_CHOICES = {
    "learning": (options.LEARNING_RULES, "flowattune and teal. Default: direct."),
    "activation": (options.ACTIVATIONS, "flowattune: what follows attention. Default: elu."),
}
_SWITCHES = {
    "self_loops": "flowattune: whether a node attends to itself too. Default: yes.",
    "headroom": "flowattune and teal: links start as their spare capacity, not their capacity.",
}
_TRAINING = {
    "steps": "Optimizer updates. Default: the model's own.",
    "epochs": "In place of --steps: at most so many, with early stopping. Default for COMA: 1000.",
    "batch_size": "Matrices in each update, over all devices. Default: the model's own.",
    "validate_every": "Steps from one validation and checkpoint to the next: 100, or an epoch.",
}


def define_flags(values: flags.FlagValues) -> None:
    define_training_flags(values)
    define_host_flags(values)


def define_training_flags(values: flags.FlagValues, preset: str | None = None) -> None:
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
    flags.DEFINE_string(
        "model",
        None,
        f"One of {', '.join(options.MODELS)}. Default: that of --checkpoint, or else harp.",
        flag_values=values,
    )
    flags.DEFINE_enum(
        "preset",
        preset,
        options.PRESETS,
        "HARP's variant." + ("" if preset else " Default: that of --checkpoint, or else transfer."),
        flag_values=values,
    )
    flags.DEFINE_string(
        "checkpoint",
        None,
        "A workdir to fine-tune. Default: the packaged weights, where they fit the model.",
        flag_values=values,
    )
    flags.DEFINE_bool("from_scratch", False, "Start from random weights.", flag_values=values)
    for name, description in _TRAINING.items():
        flags.DEFINE_integer(name, None, description, flag_values=values)
    flags.DEFINE_float(
        "learning_rate",
        None,
        "Its peak. Default: the model's own, and at most 0.002 to fine-tune.",
        flag_values=values,
    )
    for name, description in _SIZES.items():
        flags.DEFINE_integer(name, None, description, flag_values=values)
    for name, (choices, description) in _CHOICES.items():
        flags.DEFINE_enum(name, None, choices, description, flag_values=values)
    for name, description in _SWITCHES.items():
        flags.DEFINE_bool(name, None, description, flag_values=values)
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
    is_first = join_hosts(values)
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
    result = train_on(config, source, values.workdir, progress=is_first)
    if not is_first:
        return
    resumed = f", resumed from step {result.resumed_from:,}" if result.resumed_from else ""
    start = values.checkpoint or f"{'packaged' if config.checkpoint else 'random'} weights"
    score = f"a mean validation {values.objective} of {result.best_value:.5g}"
    print_summary(
        [
            *lines,
            ("Model", f"{_title(config.model)}, from {start}"),
            ("Trained", f"{result.steps:,} steps on {data}{resumed}"),
            ("Kept", f"step {result.best_step:,}, with {score}"),
            ("Use with", f"--checkpoint={values.workdir}"),
        ]
    )


def build_config(values: flags.FlagValues) -> "TrainConfig":
    from harp_jax.checkpoint import load_model, packaged
    from harp_jax.training.config import TrainConfig

    checkpoint = values.checkpoint
    if checkpoint and values.from_scratch:
        raise InputError("--checkpoint and --from_scratch both say where to start; give one")
    model, sizes = _chosen_model(values), model_settings(values)
    if foreign := [name for name in sizes if not hasattr(model, name)]:
        raise InputError(f"--{foreign[0]} is not of {_title(model)}; give {_owners(foreign[0])}")
    model = dataclasses.replace(model, **sizes)
    if not (checkpoint or values.from_scratch) and model.preset == "transfer":
        saved, _ = load_model(packaged(values.objective))
        fits = saved.weight_shapes() == model.weight_shapes()
        checkpoint = packaged(values.objective) if fits else None
    return TrainConfig(model, checkpoint=checkpoint, **training_settings(values))


def model_settings(values: flags.FlagValues) -> dict[str, Any]:
    given = {name: values[name].value for name in (*_SIZES, *_CHOICES, *_SWITCHES, "without")}
    return {name: value for name, value in given.items() if value is not None}


def training_settings(values: flags.FlagValues) -> dict[str, Any]:
    return {name: values[name].value for name in (*_TRAINING, "learning_rate", "seed")}


def _chosen_model(values: flags.FlagValues) -> "ModelConfig":
    from harp_jax.checkpoint import load_model
    from harp_jax.models.registry import CONFIGS, model_names

    name, preset = values.model, values.preset
    options.check_choice("model", name or "harp", model_names())
    if name not in (None, "harp"):
        if values["preset"].present:
            raise InputError(f"--preset chooses among HARP's variants; leave it out for {name}")
        preset = None
    if values.checkpoint:
        saved, _ = load_model(values.checkpoint, values.objective)
        if name in (None, saved.name) and preset in (None, saved.preset):
            return saved
    kinds = (
        x for x in CONFIGS.values() if x.name == (name or "harp") and preset in (None, x.preset)
    )
    return next(kinds)(values.objective)


def _title(model: "ModelConfig") -> str:
    return f"the {model.preset} preset" if model.name == "harp" else model.name


def _owners(field: str) -> str:
    from harp_jax.models.registry import CONFIGS

    owners = (x for x in CONFIGS.values() if hasattr(x, field))
    return " or ".join(f"--{'preset' if x.name == 'harp' else 'model'}={x.preset}" for x in owners)
