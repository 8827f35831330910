"""Decides what a run keeps, and when: the best model, its metrics, and the state to resume from."""

import math
import time
from typing import NamedTuple

import jax
import numpy as np

from harp_jax.checkpoint import save_model
from harp_jax.errors import InputError
from harp_jax.models.base import ModelConfig
from harp_jax.objectives import BY_NAME
from harp_jax.training import hosts
from harp_jax.training.metrics import Metrics, Row
from harp_jax.training.step import Measures, TrainState
from harp_jax.training.workdir import Progress, Workdir

WINDOW = 10  # Validations. Early stopping compares the last two windows.

_LONGEST_UNSAVED = 600  # Seconds.
_HOPELESS = 20  # Steps.


class Step(NamedTuple):
    number: int
    state: TrainState
    measures: Measures | None
    validation: float | None  # The mean loss, when that is due.


class Journal:
    """Every process keeps one, and that of the first writes."""

    def __init__(self, workdir: Workdir, model: ModelConfig) -> None:
        self._workdir, self._model, self.done = workdir, model, Progress()
        self._measures: list[Measures] = []
        self._metrics: Metrics | None = None
        self._saved_at = time.monotonic()

    def open(self, state: TrainState) -> TrainState:
        """Returns the saved state in place of this one, if there is one."""

        def load() -> Progress:
            nonlocal state
            state, done = self._workdir.open(state)
            self._metrics = Metrics(self._workdir.path, None if done == Progress() else done.step)
            return done

        self.done = Progress(*hosts.on_first(load))
        return hosts.from_first(state)

    def add(self, step: Step) -> None:
        self._measures += [] if step.measures is None else [step.measures]
        if step.validation is not None:
            done, loss = self._reaching(step), step.validation
            done = done._replace(recent=[*done.recent, loss][-2 * WINDOW :])
            if is_best := loss < done.best_loss:
                done = done._replace(best_step=step.number, best_loss=loss)
            self.done = done
            hosts.on_first(lambda: self._write(step, loss, is_best))
            self._measures.clear()
        elif hosts.is_first() and time.monotonic() - self._saved_at > _LONGEST_UNSAVED:
            self.done = self._reaching(step)
            self._workdir.save(step.state, self.done)

    def close(self) -> None:
        self._workdir.close()
        if self._metrics is not None:
            self._metrics.close()

    def _reaching(self, step: Step) -> Progress:
        before, self._saved_at = self._saved_at, time.monotonic()
        seconds = self.done.seconds + self._saved_at - before
        return self.done._replace(step=step.number, seconds=seconds)

    def _write(self, step: Step, loss: float, is_best: bool) -> None:
        """The state comes last, so a run that is killed before it writes all of this again."""
        assert self._metrics is not None
        measures = np.array(jax.device_get(self._measures), float).reshape(-1, 3)
        taken = measures[measures[:, 2] == 0, :2]
        if len(measures) >= _HOPELESS and not len(taken):
            raise InputError(
                f"none of the {len(measures):,} steps up to {step.number:,} was finite, so none "
                "was taken; lower --learning_rate, or check the model's loss"
            )
        mean, norm = taken.mean(0).tolist() if len(taken) else (math.nan, math.nan)
        value, skipped = BY_NAME[self._model.objective].value_of(loss), len(measures) - len(taken)
        if is_best:
            save_model(self._workdir.path, self._model, step.state.params, step=step.number)
        self._metrics.add(Row(step.number, mean, norm, skipped, value, self.done.seconds))
        self._workdir.save(step.state, self.done)
