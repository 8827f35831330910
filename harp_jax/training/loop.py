"""The training loop: batches, validation, and a workdir that can be resumed."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from harp_jax.checkpoint import load_model, packaged
from harp_jax.compilation import cached_jit
from harp_jax.datasets.history import Period, split_periods
from harp_jax.datasets.recorded import Recorded
from harp_jax.datasets.source import Source
from harp_jax.errors import InputError
from harp_jax.files import PathLike, digest, naming
from harp_jax.models.base import ModelConfig
from harp_jax.objectives import BY_NAME
from harp_jax.options import check_objective
from harp_jax.progress import say, stage
from harp_jax.training import hosts
from harp_jax.training.config import Optimizer, TrainConfig, TrainPlan
from harp_jax.training.journal import WINDOW, Journal, Step
from harp_jax.training.step import Trainer, TrainState
from harp_jax.training.workdir import Progress, Workdir
from harp_jax.tunnels.paths import Tunnels

# Teal's rule: stop once two windows of validations agree this well.
_SETTLED = 1e-4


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
    After `jax.distributed.initialize`, call it alike in every process.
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
    identity = settings | source.identity
    hosts.check_same(identity | plan._asdict())
    state = TrainState(params, _first_state(Optimizer(model, plan), params))
    with contextlib.closing(Journal(Workdir(workdir, model.preset, identity), model)) as journal:
        state = journal.open(state)
        resumed_from = journal.done.step
        if resumed_from and progress:
            say(f"Resuming {workdir} from step {resumed_from:,}")
        with stage("Training", plan.steps, done=resumed_from, shown=progress) as training:
            for step in _run(config, plan, source, state, journal.done, devices):
                journal.add(step)
                training.done, done = step.number, journal.done
                if step.validation is not None:
                    value = objective.value_of(step.validation)
                    training.note = f"validation {objective.name} {value:.5g}"
                    if _has_settled(plan, done):
                        break
    done = journal.done
    return TrainResult(resumed_from, done.step, done.best_step, objective.value_of(done.best_loss))


@cached_jit(static=1)
def _first_state(optimizer: Optimizer, params: Any) -> Any:
    return optimizer.init(params)


@cached_jit(static=1)
def _random_weights(model: ModelConfig, seed: jax.Array) -> Any:
    return model.init(jax.random.key(seed))


def _has_settled(plan: TrainPlan, done: Progress) -> bool:
    if not plan.stops_early or len(done.recent) < 2 * WINDOW:
        return False
    return abs(sum(done.recent[:WINDOW]) - sum(done.recent[WINDOW:])) < WINDOW * _SETTLED


def _first_weights(config: TrainConfig, tunnels: Tunnels) -> Any:
    if config.checkpoint is None:
        return _random_weights(config.model, np.int32(config.seed))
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
) -> Iterator[Step]:
    if done.step >= plan.steps or _has_settled(plan, done):
        return
    optimizer, validation = Optimizer(config.model, plan), source.validation()

    @functools.cache
    def trainer(bucket: int) -> Trainer:
        return Trainer(config.model, optimizer, source.buckets[bucket], devices)

    def validation_loss(params: Any) -> float:
        scores = (trainer(bucket).scores(params, x).ravel() for bucket, x in validation)
        # Processes that rounded differently could disagree on when to stop.
        return hosts.on_first(lambda: float(np.concatenate(list(scores)).mean(dtype=float)))

    if config.checkpoint is not None and not (done.step or done.recent):
        # Fine-tuning then never ends with a model that validates worse than its start.
        yield Step(0, state, None, validation_loss(state.params))
    for number in range(done.step + 1, plan.steps + 1):
        # A batch depends only on its number, so a resumed run sees what an unbroken one would.
        random = np.random.default_rng([config.seed, number])
        bucket, examples = source.batch(random, plan.batch_size)
        seeds = random.integers(2**32, size=examples.seen.shape[:2], dtype=np.uint32)
        examples = examples._replace(seeds=seeds)
        state, measures = trainer(bucket).update(jax.block_until_ready(state), examples)
        due = number % plan.validate_every == 0 or number == plan.steps
        yield Step(number, state, measures, validation_loss(state.params) if due else None)
