"""Turns the flags on demands into a series, in the unit of the network."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from absl import flags

from harp_jax import spilling
from harp_jax.datasets.history import History
from harp_jax.errors import InputError
from harp_jax.files import naming
from harp_jax.formats.demands import read_traffic, reconciled
from harp_jax.formats.traffic import Traffic
from harp_jax.network import Network
from harp_jax.traffic.generators import gravity, ones
from harp_jax.units import Unit, read_unit

GENERATED = ("gravity", "ones")


@dataclasses.dataclass(frozen=True)
class LazySeries:
    """A series whose matrices are generated or scaled only when a slice of it is taken."""

    length: int
    matrices: Callable[[slice], np.ndarray]
    scale: float = 1.0

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, times: slice) -> np.ndarray:
        matrices = self.matrices(times)
        return matrices if self.scale == 1 else spilling.scaled(matrices, np.array(self.scale))


class Demands(NamedTuple):
    series: LazySeries
    stated: Unit | None  # By the file of demands, or for it.
    notes: tuple[str, ...] = ()


def read_flagged_demands(
    values: flags.FlagValues, name: str, demands: str | None, source: Network | History
) -> Demands:
    network = source.network if isinstance(source, History) else source
    count, seed, unit = values.num_matrices, values.seed, read_unit(values.demand_unit)
    if demands == "gravity":
        series = LazySeries(count, lambda times: gravity(network, range(count)[times], seed=seed))
        return Demands(series, network.unit)
    if demands not in (None, "ones"):
        traffic = read_traffic(str(demands), network, unit)
    elif (carried := ones(network) if demands else source.demands) is not None:
        with naming(name):
            traffic = reconciled(Traffic(network.checked_series(carried), unit=unit), network)
    else:
        raise InputError(f"{name}: it carries no demands; give --demands a file, gravity or ones")
    own = demands in (None, "ones") and unit is None
    series = LazySeries(len(traffic.series), traffic.series.__getitem__)
    return Demands(series, network.unit if own else traffic.unit, traffic.notes)
