"""Turns the shared flags into networks, tunnels, demands and routers."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from harp_jax.checkpoint import packaged
from harp_jax.cli.outputs import Lines, describe_network
from harp_jax.datasets.history import Period, during
from harp_jax.errors import InputError
from harp_jax.failures import capacities_after, reconnected
from harp_jax.files import PathLike
from harp_jax.formats.demands import demand_files, read_demands
from harp_jax.formats.history import read_history
from harp_jax.formats.topology import read_network
from harp_jax.formats.tunnel_list import read_tunnels
from harp_jax.network import LARGEST
from harp_jax.options import check_objective
from harp_jax.router import Router
from harp_jax.traffic.generators import gravity, ones
from harp_jax.tunnels.packing import Packed
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.search import find_tunnels

_GENERATED = ("gravity", "ones")
_LOAD_GAP = 1e-5


@dataclasses.dataclass(frozen=True)
class Traffic:
    """A series whose matrices are generated or scaled only when a slice of it is taken."""

    length: int
    matrices: Callable[[slice], np.ndarray]
    scale: float = 1.0

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, times: slice) -> np.ndarray:
        matrices = self.matrices(times)
        return matrices if self.scale == 1 else matrices * np.float64(self.scale)


class Inputs:
    """One topology with its traffic. All that is quick to check is checked before any search."""

    def __init__(self, values: flags.FlagValues, name: str, demands: str | None) -> None:
        self.name, self._values, self._history = name, values, None
        if Path(name).suffix.lower() == ".npz":
            if demands is not None:
                raise InputError(f"{name}: a history has its own demands; leave --demands out")
            self._history = read_history(name)
            self.network = self._history.network
        else:
            self.network = read_network(name, default_capacity=values.default_capacity)
        check_objective(values.objective, self.network.capacity_origin)
        self._failures = values.fail if "fail" in values else []
        capacities_after(self.network, self._failures)
        self._traffic = self._read_traffic(demands)
        self.length = len(self._traffic)
        if not -self.length <= values.snapshot < self.length:
            raise InputError(f"--snapshot is {values.snapshot}; give 0 to {self.length - 1}")
        self.snapshot = values.snapshot % self.length

    @functools.cached_property
    def scale(self) -> float:
        values, at = self._values, self.snapshot
        if values.load is None:
            return 1.0 if values.scale is None else values.scale
        (period,) = self._intact(range(at, at + 1))
        router = Router(self.network, period.tunnels, "pdhg", gap=_LOAD_GAP)
        optimum = router.route(self._traffic[at : at + 1][0], capacities=period.capacities[at])
        if not optimum.value:
            raise InputError(f"matrix {at} loads no link; give --load another --snapshot")
        return values.load / optimum.value

    def periods(self, times: range, failures: Sequence[str] | None = None) -> list[Period]:
        """These times, scaled, after the failures: by default those of `--fail`."""
        traffic = dataclasses.replace(self._traffic, scale=self.scale)
        whole = dataclasses.replace(self.network, capacities=np.ones(self.network.num_links))
        left = capacities_after(whole, self._failures if failures is None else failures)
        capacities = self._over_time((self._history or self.network).capacities * left)

        def tunnels(period: Period) -> Tunnels:
            if self._values.tunnels:
                return period.tunnels
            up = capacities[period.times.start : period.times.stop].max(0)
            return reconnected(period.tunnels, up, self._values.tunnel_rule)

        return [
            Period(tunnels(x), traffic, x.times, capacities, self.name) for x in self._intact(times)
        ]

    def describe(self, periods: Sequence[Period]) -> Lines:
        """What was read, as labelled lines for a summary."""
        values, network, tunnels = self._values, self.network, periods[-1].tunnels
        lines = describe_network(self.name, network, values.default_capacity)
        failed = capacities_after(network, self._failures)
        if changed := np.count_nonzero(failed != network.capacities):
            lines.append(
                ("Failures", f"{', '.join(values.fail)}: {changed} directed links affected")
            )
        origin = values.tunnels or f"{values.tunnel_rule} by {values.tunnel_metric}"
        origin += f", in the last of {len(periods):,} clusters" if len(periods) > 1 else ""
        lines.append(
            ("Tunnels", f"{tunnels.num_tunnels:,} for {tunnels.num_pairs:,} pairs, {origin}")
        )
        return lines

    def _intact(self, times: range) -> list[Period]:
        values, history = self._values, self._history
        if history is not None and not values.tunnels:
            options = {"metric": values.tunnel_metric, "within": times}
            return during(history.periods(values.k, values.tunnel_rule, **options), times)
        capacities = self._over_time((history or self.network).capacities)
        return [Period(self._tunnels, self._traffic, times, capacities)]

    def _over_time(self, capacities: np.ndarray) -> np.ndarray:
        return np.broadcast_to(capacities, (self.length, self.network.num_links))

    @functools.cached_property
    def _tunnels(self) -> Tunnels:
        values, metric = self._values, self._values.tunnel_metric
        if values.tunnels:
            return read_tunnels(values.tunnels, self.network, metric=metric)
        return find_tunnels(
            self.network, values.k, values.tunnel_rule, metric=metric, progress=True
        )

    def _read_traffic(self, demands: str | None) -> Traffic:
        network, count, seed = self.network, self._values.num_matrices, self._values.seed
        if demands == "gravity":
            return Traffic(count, lambda times: gravity(network, range(count)[times], seed=seed))
        if self._history is not None:
            series = self._history.demands
        elif demands == "ones":
            series = ones(network)
        elif demands is not None:
            series = read_demands(demands, network)
        elif network.demands is not None:
            series = network.demands[None]
        else:
            raise InputError(
                f"{self.name}: it carries no demands; give --demands a file, gravity or ones"
            )
        return Traffic(len(series), series.__getitem__)


def read_inputs(values: flags.FlagValues) -> list[Inputs]:
    """One for `--topology`, or one for each of `--topologies`."""
    if values.scale is not None and values.load is not None:
        raise InputError("--scale and --load both set the demands' size; give one of them")
    for name in ("scale", "load"):
        if not 0 <= (getattr(values, name) or 0) <= LARGEST:
            raise InputError(
                f"--{name} is {values[name].value}; give a number from 0 to {LARGEST:g}"
            )
    return [Inputs(values, name, demands) for name, demands in _named(values)]


def input_files(
    values: flags.FlagValues, checkpoints: Sequence[str | None]
) -> Iterator[PathLike | None]:
    yield from (values.tunnels, *checkpoints, packaged(values.objective))
    for checkpoint in filter(None, checkpoints):
        yield from Path(checkpoint).glob("*.npz")
    for name, demands in _named(values):
        yield name
        yield from [] if demands is None or demands in _GENERATED else demand_files(demands)


def build_router(
    values: flags.FlagValues,
    tunnels: Tunnels | Packed,
    method: str | None,
    checkpoint: Any,
    **options: Any,
) -> Router:
    return Router(
        tunnels.network,
        tunnels,
        method,
        values.objective,
        values.gap,
        values.prefer,
        checkpoint,
        max_iterations=values.max_iterations,
        time_limit=values.time_limit,
        forecasts=values.predictor is not None,
        **options,
    )


def _named(values: flags.FlagValues) -> list[tuple[str, str | None]]:
    """Each topology with its demands."""
    names = values.topologies if "topologies" in values else []
    if not names:
        if values.topology is None:
            raise InputError("no network; give --topology a file, or a name such as sndlib/polska")
        return [(values.topology, values.demands)]
    if values.topology is not None or values.tunnels is not None:
        raise InputError(
            "--topology and --tunnels are for one network; leave them or --topologies out"
        )
    demands = [part.strip() or None for part in (values.demands or "").split(",")]
    if len(demands) not in (1, len(names)):
        raise InputError(
            f"{len(demands)} --demands for {len(names)} --topologies; give one or one each"
        )
    return list(zip(names, demands * (len(names) // len(demands)), strict=True))
