"""How to train: what the user chose, and the model's own recipe for the rest."""

import dataclasses
import math
from typing import Any, NamedTuple

import optax

from harp_jax.errors import InputError
from harp_jax.files import PathLike
from harp_jax.models.base import ModelConfig
from harp_jax.models.harp import HarpConfig
from harp_jax.training.soap import scale_by_soap

_FINE_TUNING_RATE = 2e-3
_VALIDATE_EVERY = 100


class TrainPlan(NamedTuple):
    """A `TrainConfig` with nothing left open."""

    steps: int
    batch_size: int
    learning_rate: float
    validate_every: int
    stops_early: bool


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """How to train. What is left out comes from the model's `recipe`.

    Attributes:
        model: Which model, and its size.
        steps: Optimizer updates.
        batch_size: Matrices in each, over all devices.
        learning_rate: The peak of the schedule. With a checkpoint it is at most 0.002 by default.
        seed: For the first weights and the batches.
        validate_every: Steps from one validation and saved state to the next: 100, or an epoch.
        checkpoint: A model to fine-tune. Its weights must fit `model`.
        epochs: In place of steps: at most so many, until validation stops changing.
    """

    model: ModelConfig = dataclasses.field(default_factory=HarpConfig)
    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    validate_every: int | None = None
    checkpoint: PathLike | None = None
    epochs: int | None = None

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "learning_rate", "validate_every", "epochs"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} is {value}; give a number above 0")
        if self.steps and self.epochs:
            raise InputError("steps and epochs both say how long to train; give one of them")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"the seed is {self.seed}; give 0 to 2 billion")

    def plan(self, matrices: int | None = None) -> TrainPlan:
        """For so many training matrices; None stands for no end of them."""
        recipe = self.model.recipe
        batch_size, rate = self.batch_size or recipe.batch_size, recipe.learning_rate
        rate = self.learning_rate or (min(rate, _FINE_TUNING_RATE) if self.checkpoint else rate)
        steps, period = self.steps or recipe.steps, _VALIDATE_EVERY
        if epochs := None if self.steps else self.epochs or recipe.epochs:
            if matrices is None:
                raise InputError("generated data has no epochs; give --steps")
            period = -(-matrices // batch_size)
            steps = epochs * period
        return TrainPlan(steps, batch_size, rate, self.validate_every or period, bool(epochs))


class Optimizer(NamedTuple):
    """An Optax optimizer as its settings, by which compiled code is found again."""

    model: ModelConfig
    plan: TrainPlan

    def init(self, params: Any) -> optax.OptState:
        return _chain(*self).init(params)

    def update(self, gradient: Any, state: optax.OptState, params: Any) -> tuple[Any, Any]:
        return _chain(*self).update(gradient, state, params)


def _chain(model: ModelConfig, plan: TrainPlan) -> optax.GradientTransformation:
    peak, warmup = plan.learning_rate, min(20, plan.steps // 10)
    schedule = optax.constant_schedule(peak)
    if model.recipe.decays:
        schedule = optax.warmup_cosine_decay_schedule(
            peak / 10, peak, warmup, plan.steps, peak / 100
        )
    if model.recipe.optimizer == "soap":
        optimizer = optax.chain(scale_by_soap(), optax.scale_by_learning_rate(schedule))
    else:
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule))
    return optax.apply_if_finite(optimizer, max_consecutive_errors=plan.steps)
