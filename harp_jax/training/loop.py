"""The training loop: batches, validation, and a workdir that can be resumed."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from harp_jax.checkpoint import save_model
from harp_jax.compilation import batch_size, on_cpu, outer_jit
from harp_jax.errors import InputError
from harp_jax.files import PathLike
from harp_jax.models.harp import HarpConfig, Layout, build_layout, init_weights
from harp_jax.models.inference import encode, split
from harp_jax.objectives import BY_NAME
from harp_jax.options import check_objective
from harp_jax.problem import Problem, link_values, pair_demands
from harp_jax.progress import progress_bar
from harp_jax.traffic.splits import LEAST_MATRICES, split_series
from harp_jax.training.step import TrainState, compile_step
from harp_jax.training.workdir import Progress, Workdir
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.table import build_table

_MOST_VALIDATION = 512


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    model: HarpConfig = dataclasses.field(default_factory=HarpConfig)
    steps: int = 2_000
    batch_size: int = 32
    learning_rate: float = 7e-3
    seed: int = 0
    validate_every: int = 100

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "learning_rate", "validate_every"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} is {getattr(self, name)}; give a number above 0")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"the seed is {self.seed}; give 0 to 2 billion")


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
    devices: Sequence[Any] | None = None,
    progress: bool = False,
) -> TrainResult:
    """Trains on the first 75% of a series, and keeps the weights that do best on the next 12.5%.

    Running it again on the same workdir resumes, if only `steps` and `validate_every` differ.
    """
    network, objective = tunnels.network, BY_NAME[config.model.objective]
    check_objective(objective.name, network.capacity_origin)
    series = network.checked_series(series)
    if len(series) < LEAST_MATRICES:
        raise InputError(
            f"training needs {LEAST_MATRICES} or more matrices, and has {len(series)}; "
            "give a series, or --demands=gravity"
        )
    optimizer = build_optimizer(config)
    params = jax.jit(init_weights, static_argnums=0)(config.model, jax.random.key(config.seed))
    settings = dataclasses.asdict(config.model) | {
        name: getattr(config, name) for name in ("batch_size", "learning_rate", "seed")
    }
    folder = Workdir(workdir, settings, tunnels, series)
    first, done = folder.open(TrainState(params, optimizer.init(params)))
    resumed_from = done.step
    with progress_bar("Training", config.steps, shown=progress, initial=done.step) as bar:
        for state, number, loss in _run(config, tunnels, series, first, done.step, devices):
            bar.update()
            if loss is None:
                continue
            done = done._replace(step=number)
            if loss < done.best_loss:
                done = Progress(number, number, loss)
                save_model(workdir, config.model, state.params, step=number)
            folder.save(state, done)
            bar.set_postfix_str(
                f"validation {objective.name} {math.exp(objective.sign * loss):.5g}"
            )
    best_value = math.exp(objective.sign * done.best_loss)
    return TrainResult(resumed_from, done.step, done.best_step, best_value)


def build_optimizer(config: TrainConfig) -> optax.GradientTransformation:
    warmup = min(20, config.steps // 10)
    schedule = optax.warmup_cosine_decay_schedule(
        config.learning_rate / 10,
        config.learning_rate,
        warmup,
        config.steps,
        config.learning_rate / 100,
    )
    adam = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule))
    return optax.apply_if_finite(adam, max_consecutive_errors=config.steps)


def _run(
    config: TrainConfig,
    tunnels: Tunnels,
    series: np.ndarray,
    state: TrainState,
    steps_done: int,
    devices: Sequence[Any] | None,
) -> Iterator[tuple[TrainState, int, float | None]]:
    """Yields the state after each step, its number and, when that is due, the validation loss."""
    if steps_done >= config.steps:
        return
    model, splits = config.model, split_series(len(series))
    table, layout = build_table(tunnels), build_layout(tunnels)
    unit = tunnels.network.capacities.max() or 1.0
    capacities = link_values(tunnels.network.capacities / unit).astype(np.float32)
    network = outer_jit(Problem.create)(table, capacities, np.zeros(table.shape[1], np.float32))
    held = splits["validation"][:: -(-len(splits["validation"]) // _MOST_VALIDATION)]
    validation = (pair_demands(tunnels, series[held]) / unit).astype(np.float32)
    step = compile_step(
        model, build_optimizer(config), state, layout, network, config.batch_size, devices
    )
    for number in range(steps_done + 1, config.steps + 1):
        # A batch depends only on its number, so a resumed run sees what an unbroken one would.
        random = np.random.default_rng([config.seed, number])
        batch = series[random.integers(len(splits["train"]), size=config.batch_size)]
        state, _ = jax.block_until_ready(step(state, pair_demands(tunnels, batch) / unit))
        loss = None
        if number % config.validate_every == 0 or number == config.steps:
            loss = float(
                _mean_loss(model, jax.device_get(state.params), layout, network, validation)
            )
        yield state, number, loss


@functools.partial(outer_jit, static_argnums=0)
def _mean_loss(
    config: HarpConfig, params: Any, layout: Layout, network: Problem, demands: jax.Array
) -> jax.Array:
    encoding = encode(config, params, layout, network)

    def loss(demands: jax.Array) -> jax.Array:
        problem = network.with_demands(demands)
        return BY_NAME[config.objective].loss(problem, split(config, params, encoding, problem))

    together = None if on_cpu() else batch_size(network.live.size)
    return jax.lax.map(loss, demands, batch_size=together).mean()
