"""Training data from users' own series, on one network or many."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self

import jax
import numpy as np

from harp_jax.datasets.history import Period
from harp_jax.datasets.source import Examples, example, joined
from harp_jax.errors import InputError
from harp_jax.files import digest
from harp_jax.progress import stage
from harp_jax.traffic.predictors import forecasts, windows
from harp_jax.tunnels.packing import Packed, pack

_MOST_VALIDATION, _MOST_VALIDATION_DEMANDS = 512, 200_000_000


class Recorded:
    """Draws matrices evenly from the training periods.

    With a predictor, the model sees each matrix's forecast, and the loss sees the matrix itself.
    """

    @stage("Reading")
    def __init__(
        self, train: Sequence[Period], validation: Sequence[Period], predictor: str | None = None
    ) -> None:
        self._predictor, periods = predictor, [*train, *validation]
        self._series = {id(x): x[:] for x in _distinct(period.series for period in periods)}
        distinct = list(dict.fromkeys(period.tunnels for period in periods))
        by_sizes: dict[object, list[Packed]] = {}
        for packed in pack(distinct):
            by_sizes.setdefault(packed.sizes, []).append(packed)
        self.buckets = list(by_sizes.values())
        self._places = {
            packed.tunnels: (index, member)
            for index, bucket in enumerate(self.buckets)
            for member, packed in enumerate(bucket)
        }
        self._periods = train, validation
        self._choose_moments(memory=0)
        # Matrices on one unchanging network can share its encoding.
        capacities = _distinct(period.capacities for period in periods)
        self._fixed = len(distinct) == 1 and all((x == capacities[0][0]).all() for x in capacities)
        self.identity = {
            "topology": digest(capacities[0][:1] if self._fixed else capacities),
            "tunnels": digest(x for t in distinct for x in (t.pairs, t.hops, t.links)),
            "demands": digest(self._series.values()),
            "predictor": predictor,
        }

    def looking_back(self, memory: int) -> Self:
        other = copy.copy(self)
        other._choose_moments(memory)
        return other

    def batch(self, random: np.random.Generator, size: int) -> tuple[int, Examples]:
        index = int(random.choice(self._train_buckets)) if len(self.buckets) > 1 else 0
        chosen = random.choice(np.flatnonzero(self._train_buckets == index), size)
        return index, self._examples([self._train[moment] for moment in chosen])

    def validation(self) -> list[tuple[int, Examples]]:
        by_bucket: dict[int, list[tuple[Period, int]]] = {}
        nodes = max(bucket[0].sizes.nodes for bucket in self.buckets)
        most = min(
            _MOST_VALIDATION, _MOST_VALIDATION_DEMANDS // (nodes**2 * (1 + self._memory)) + 1
        )
        for period, time in self._validation[:: -(-len(self._validation) // most)]:
            by_bucket.setdefault(self._places[period.tunnels][0], []).append((period, time))
        return [(index, self._examples(moments)) for index, moments in by_bucket.items()]

    def _choose_moments(self, memory: int) -> None:
        # The first matrix of a series has no forecast, and no past.
        first, self._memory = bool(self._predictor or memory), memory
        self._train, self._validation = (
            [(x, time) for x in periods for time in x.times if time >= first]
            for periods in self._periods
        )
        if not (self._train and self._validation):
            raise InputError("too few matrices to train and validate on; give a longer series")
        self._train_buckets = np.array([self._places[x.tunnels][0] for x, _ in self._train])
        self.matrices: int | None = len(self._train)

    def _examples(self, moments: Sequence[tuple[Period, int]]) -> Examples:
        if self._fixed:
            return self._example(moments[0][0], [time for _, time in moments])
        return joined([self._example(period, [time]) for period, time in moments])

    def _example(self, period: Period, times: list[int]) -> Examples:
        index, member = self._places[period.tunnels]
        whole = self._series[id(period.series)]
        seen, actual = whole[times], None
        if self._predictor:
            seen, actual = forecasts(whole, times, self._predictor), seen
        past = whole[windows(times, self._memory)] if self._memory else None
        demands = jax.tree.map(period.tunnels.demands, (seen, actual, past))
        return example(self.buckets[index], member, period.capacities[times[0]], *demands)


def _distinct(arrays: Iterable[Any]) -> list[Any]:
    return list({id(array): array for array in arrays}.values())
