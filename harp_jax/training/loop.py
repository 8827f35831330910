"""The training loop: batches, validation, and a workdir that can be resumed."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from harp_jax.checkpoint import load_model, packaged, save_model
from harp_jax.datasets.history import Period, split_periods
from harp_jax.datasets.recorded import Recorded
from harp_jax.datasets.source import Source
from harp_jax.errors import InputError
from harp_jax.files import PathLike, digest
from harp_jax.models.base import ModelConfig
from harp_jax.models.harp import HarpConfig
from harp_jax.objectives import BY_NAME
from harp_jax.options import check_objective
from harp_jax.progress import progress_bar
from harp_jax.training.soap import scale_by_soap
from harp_jax.training.step import Trainer, TrainState
from harp_jax.training.workdir import Progress, Workdir
from harp_jax.tunnels.paths import Tunnels

_FRESH_RATE, _FINE_TUNING_RATE = 7e-3, 2e-3


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """How to train.

    Attributes:
        model: Which model, and its size.
        steps: Optimizer updates.
        batch_size: Matrices in each, over all devices.
        learning_rate: The peak of a cosine schedule; by default 0.007, or 0.002 with a checkpoint.
        seed: For the first weights and the batches.
        validate_every: Steps from one validation and saved state to the next.
        checkpoint: A model to fine-tune. Its weights must fit `model`.
    """

    model: ModelConfig = dataclasses.field(default_factory=HarpConfig)
    steps: int = 2_000
    batch_size: int = 32
    learning_rate: float | None = None
    seed: int = 0
    validate_every: int = 100
    checkpoint: PathLike | None = None

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "learning_rate", "validate_every"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} is {value}; give a number above 0")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"the seed is {self.seed}; give 0 to 2 billion")

    @property
    def peak_rate(self) -> float:
        return self.learning_rate or (_FRESH_RATE if self.checkpoint is None else _FINE_TUNING_RATE)


class TrainResult(NamedTuple):
    resumed_from: int
    steps: int
    best_step: int
    best_value: float  # The geometric mean over the validation split.


def train(
    config: TrainConfig,
    tunnels: Tunnels,
    series: np.ndarray,
    workdir: PathLike,
    *,
    predictor: str | None = None,
    devices: Sequence[Any] | None = None,
    progress: bool = False,
) -> TrainResult:
    """Trains on the first 75% of a series, and keeps the weights that do best on the next 12.5%.

    With a `predictor`, the model sees forecasts, and is judged on the matrices that followed.
    """
    check_objective(config.model.objective, tunnels.network.capacity_origin)
    source = Recorded(*split_periods([Period.whole(tunnels, series)]), predictor)
    return train_on(config, source, workdir, devices=devices, progress=progress)


def train_on(
    config: TrainConfig,
    source: Source,
    workdir: PathLike,
    *,
    devices: Sequence[Any] | None = None,
    progress: bool = False,
) -> TrainResult:
    """Trains on any data, such as many networks, and keeps the weights that validate best.

    Running it again on the same workdir resumes, if only `steps` and `validate_every` differ.
    """
    model, objective, params = config.model, BY_NAME[config.model.objective], _first_weights(config)
    settings = dataclasses.asdict(model) | {
        "batch_size": config.batch_size,
        "learning_rate": config.peak_rate,
        "seed": config.seed,
        "checkpoint": _origin(config, params),
    }
    folder = Workdir(workdir, model.preset, settings | source.identity)
    first, done = folder.open(TrainState(params, jax.jit(build_optimizer(config).init)(params)))
    resumed_from = done.step
    with progress_bar("Training", config.steps, shown=progress, initial=done.step) as bar:
        for state, number, loss in _run(config, source, first, done.step, devices):
            bar.update(number - bar.n)
            if loss is None:
                continue
            done = done._replace(step=number)
            if loss < done.best_loss:
                done = Progress(number, number, loss)
                save_model(workdir, model, state.params, step=number)
            folder.save(state, done)
            bar.set_postfix_str(
                f"validation {objective.name} {math.exp(objective.sign * loss):.5g}"
            )
    best_value = math.exp(objective.sign * done.best_loss)
    return TrainResult(resumed_from, done.step, done.best_step, best_value)


def build_optimizer(config: TrainConfig) -> optax.GradientTransformation:
    peak, warmup = config.peak_rate, min(20, config.steps // 10)
    schedule = optax.warmup_cosine_decay_schedule(peak / 10, peak, warmup, config.steps, peak / 100)
    if config.model.preset == "paper":
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule))
    else:
        optimizer = optax.chain(scale_by_soap(), optax.scale_by_learning_rate(schedule))
    return optax.apply_if_finite(optimizer, max_consecutive_errors=config.steps)


def _first_weights(config: TrainConfig) -> Any:
    if config.checkpoint is None:
        return jax.jit(config.model.init)(jax.random.key(config.seed))
    saved, params = load_model(config.checkpoint, config.model.objective)
    if saved.weight_shapes() != config.model.weight_shapes():
        raise InputError(
            f"{config.checkpoint}: its weights are for {saved}; keep those sizes, "
            "or train --from_scratch"
        )
    return params


def _origin(config: TrainConfig, params: Any) -> str | None:
    """A run must still resume after an upgrade has brought new packaged weights."""
    if config.checkpoint == packaged(config.model.objective):
        return "packaged"
    return None if config.checkpoint is None else digest(jax.tree.leaves(params))


def _run(
    config: TrainConfig,
    source: Source,
    state: TrainState,
    steps_done: int,
    devices: Sequence[Any] | None,
) -> Iterator[tuple[TrainState, int, float | None]]:
    """Yields the state after each step, its number and, when that is due, the validation loss."""
    if steps_done >= config.steps:
        return
    optimizer, validation = build_optimizer(config), source.validation()

    @functools.cache
    def trainer(bucket: int) -> Trainer:
        return Trainer(config.model, optimizer, source.buckets[bucket], devices)

    def validation_loss(params: Any) -> float:
        scores = [trainer(bucket).scores(params, x).ravel() for bucket, x in validation]
        return float(np.concatenate(scores).mean(dtype=float))

    if config.checkpoint is not None and not steps_done:
        # Fine-tuning then never ends with a model that validates worse than its start.
        yield state, 0, validation_loss(state.params)
    for number in range(steps_done + 1, config.steps + 1):
        # A batch depends only on its number, so a resumed run sees what an unbroken one would.
        random = np.random.default_rng([config.seed, number])
        bucket, examples = source.batch(random, config.batch_size)
        state = trainer(bucket).update(jax.block_until_ready(state), examples)
        due = number % config.validate_every == 0 or number == config.steps
        yield state, number, validation_loss(state.params) if due else None
