"""The training loop: batches, validation, and a workdir that can be resumed."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from harp_jax.checkpoint import load_model, packaged, save_model
from harp_jax.datasets.history import Period, split_periods
from harp_jax.datasets.recorded import Recorded
from harp_jax.datasets.source import Source
from harp_jax.errors import InputError
from harp_jax.files import PathLike, digest, naming
from harp_jax.objectives import BY_NAME
from harp_jax.options import check_objective
from harp_jax.progress import stage
from harp_jax.training.config import TrainConfig, TrainPlan, build_optimizer
from harp_jax.training.step import Trainer, TrainState
from harp_jax.training.workdir import Progress, Workdir
from harp_jax.tunnels.paths import Tunnels

# Teal's rule: stop once two windows of this many validations agree this well.
_WINDOW, _SETTLED = 10, 1e-4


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

    Running it again on the same workdir resumes, if only its length and `validate_every` differ.
    """
    model, objective = config.model, BY_NAME[config.model.objective]
    for packed in itertools.chain(*source.buckets):
        model = model.fitted_to(packed.tunnels)
    config, source = dataclasses.replace(config, model=model), source.looking_back(model.memory)
    plan, params = (
        config.plan(source.matrices),
        _first_weights(config, source.buckets[0][0].tunnels),
    )
    settings = dataclasses.asdict(model) | {
        "batch_size": plan.batch_size,
        "learning_rate": plan.learning_rate,
        "seed": config.seed,
        "checkpoint": _origin(config, params),
    }
    folder = Workdir(workdir, model.preset, settings | source.identity)
    first, done = folder.open(
        TrainState(params, jax.jit(build_optimizer(model, plan).init)(params))
    )
    resumed_from = done.step
    with stage("Training", plan.steps, done=done.step, shown=progress) as training:
        for state, number, loss in _run(config, plan, source, first, done, devices):
            training.done = number
            if loss is None:
                continue
            done = done._replace(step=number, recent=[*done.recent, loss][-2 * _WINDOW :])
            if loss < done.best_loss:
                done = done._replace(best_step=number, best_loss=loss)
                save_model(workdir, model, state.params, step=number)
            folder.save(state, done)
            training.note = f"validation {objective.name} {math.exp(objective.sign * loss):.5g}"
            if _has_settled(plan, done):
                break
    best_value = math.exp(objective.sign * done.best_loss)
    return TrainResult(resumed_from, done.step, done.best_step, best_value)


def _has_settled(plan: TrainPlan, done: Progress) -> bool:
    if not plan.stops_early or len(done.recent) < 2 * _WINDOW:
        return False
    return abs(sum(done.recent[:_WINDOW]) - sum(done.recent[_WINDOW:])) < _WINDOW * _SETTLED


def _first_weights(config: TrainConfig, tunnels: Tunnels) -> Any:
    if config.checkpoint is None:
        return jax.jit(config.model.init)(jax.random.key(config.seed))
    saved, params = load_model(config.checkpoint, config.model.objective)
    with naming(config.checkpoint):
        saved.fitted_to(tunnels)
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
    plan: TrainPlan,
    source: Source,
    state: TrainState,
    done: Progress,
    devices: Sequence[Any] | None,
) -> Iterator[tuple[TrainState, int, float | None]]:
    """Yields the state after each step, its number and, when that is due, the validation loss."""
    if done.step >= plan.steps or _has_settled(plan, done):
        return
    optimizer, validation = build_optimizer(config.model, plan), source.validation()

    @functools.cache
    def trainer(bucket: int) -> Trainer:
        return Trainer(config.model, optimizer, source.buckets[bucket], devices)

    def validation_loss(params: Any) -> float:
        scores = [trainer(bucket).scores(params, x).ravel() for bucket, x in validation]
        return float(np.concatenate(scores).mean(dtype=float))

    if config.checkpoint is not None and not done.step:
        # Fine-tuning then never ends with a model that validates worse than its start.
        yield state, 0, validation_loss(state.params)
    for number in range(done.step + 1, plan.steps + 1):
        # A batch depends only on its number, so a resumed run sees what an unbroken one would.
        random = np.random.default_rng([config.seed, number])
        bucket, examples = source.batch(random, plan.batch_size)
        seeds = random.integers(2**32, size=examples.seen.shape[:2], dtype=np.uint32)
        examples = examples._replace(seeds=seeds)
        state, _ = trainer(bucket).update(jax.block_until_ready(state), examples)
        due = number % plan.validate_every == 0 or number == plan.steps
        yield state, number, validation_loss(state.params) if due else None
