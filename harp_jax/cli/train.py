"""Train a model into --workdir; running it again resumes."""

from absl import flags

from harp_jax import options
from harp_jax.cli.shared_flags import define_input_flags
from harp_jax.errors import InputError

_SIZES = {
    "gcn_layers": (3, "Graph convolution layers; embeddings are 4 times as wide."),
    "attention_layers": (2, "Set transformer layers."),
    "hidden_layers": (2, "Hidden layers of MLP1 and of the RAU."),
    "rau_steps": (7, "Steps of the recurrent adjustment unit."),
}
_TRAINING = {
    "steps": (2_000, "Optimizer updates."),
    "batch_size": (32, "Matrices in each update, over all devices."),
    "validate_every": (100, "Steps from one validation and checkpoint to the next."),
}


def define_flags(values: flags.FlagValues) -> None:
    define_input_flags(values)
    flags.DEFINE_string(
        "workdir",
        None,
        "The folder for the model and the state to resume from.",
        flag_values=values,
    )
    flags.DEFINE_enum("model", "harp", options.MODELS, "What to train.", flag_values=values)
    flags.DEFINE_enum("preset", "paper", options.PRESETS, "HARP's variant.", flag_values=values)
    for name, (default, description) in (_TRAINING | _SIZES).items():
        flags.DEFINE_integer(name, default, description, flag_values=values)
    flags.DEFINE_float(
        "learning_rate", 7e-3, "Adam's peak rate, which decays along a cosine.", flag_values=values
    )


def run(values: flags.FlagValues) -> None:
    from harp_jax.cli import inputs as cli
    from harp_jax.models.harp import HarpConfig
    from harp_jax.training.loop import TrainConfig, train

    if not values.workdir:
        raise InputError("nowhere to keep the model; give --workdir a folder")
    model = HarpConfig(values.objective, **{name: getattr(values, name) for name in _SIZES})
    settings = {name: getattr(values, name) for name in (*_TRAINING, "learning_rate", "seed")}
    config = TrainConfig(model, **settings)
    inputs = cli.read_inputs(values)
    series = inputs.traffic.matrices(range(inputs.traffic.length))
    result = train(config, inputs.tunnels, series, values.workdir, progress=True)
    resumed = f", resumed from step {result.resumed_from:,}" if result.resumed_from else ""
    score = f"a mean validation {values.objective} of {result.best_value:.5g}"
    cli.print_summary(
        [
            *cli.describe(values, inputs),
            ("Trained", f"{result.steps:,} steps on a series of {len(series):,} matrices{resumed}"),
            ("Kept", f"step {result.best_step:,}, with {score}"),
            ("Use with", f"--checkpoint={values.workdir}"),
        ]
    )
