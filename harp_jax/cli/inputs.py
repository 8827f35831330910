"""Turns the shared flags into networks with their tunnels and demands."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import flags

from harp_jax.cli.outputs import Lines, describe_network
from harp_jax.cli.traffic import GENERATED, read_flagged_demands
from harp_jax.datasets.history import Period, during
from harp_jax.errors import InputError
from harp_jax.failures import capacities_after, reconnected
from harp_jax.files import PathLike, naming
from harp_jax.formats.demands import demand_files
from harp_jax.formats.history import is_history, read_history
from harp_jax.formats.kinds import kind_of
from harp_jax.formats.saved_routing import read_routing
from harp_jax.formats.topology import read_network
from harp_jax.formats.tunnel_list import read_tunnels
from harp_jax.network import LARGEST
from harp_jax.options import check_objective
from harp_jax.plans import Plan, onto_network
from harp_jax.progress import stage
from harp_jax.traffic.predictors import LONGEST_MEMORY, forecast
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.search import find_tunnels
from harp_jax.units import read_unit

_LOAD_GAP = 1e-5
_PLAUSIBLE_MLU = 1e-3, 100


class Moment(NamedTuple):
    """The one matrix that `--snapshot` and `--predictor` choose."""

    period: Period
    matrix: np.ndarray
    time: int
    description: str

    @property
    def capacities(self) -> np.ndarray:
        return self.period.capacities[self.period.times.start]

    def history(self, count: int) -> np.ndarray:
        return self.period.series[max(self.time - count, 0) : self.time]


class Inputs:
    """One topology with its traffic. All that is quick to check is checked before any search."""

    def __init__(self, values: flags.FlagValues, name: str, demands: str | None) -> None:
        self.name, self._values, self._history = name, values, None
        if is_history(name):
            if demands is not None and (demands != name or kind_of(name) == "npz"):
                raise InputError(f"{name}: a history has its own demands; leave --demands out")
            history = read_history(name)
            unit = history.network.unit or read_unit(values.capacity_unit)
            self.network, demands = dataclasses.replace(history.network, unit=unit), None
            self._history = dataclasses.replace(history, network=self.network)
        else:
            self.network = read_network(
                name, default_capacity=values.default_capacity, unit=values.capacity_unit
            )
            if demands is None and Path(name).is_file() and kind_of(name) == "manifest":
                demands = name
        check_objective(values.objective, self.network.capacity_origin)
        self._failures = values.fail if "fail" in values else []
        capacities_after(self.network, self._failures)
        self._demands = read_flagged_demands(values, name, demands, self._history or self.network)
        self._traffic, self._demands_name = self._demands.series, demands or name
        self.length = len(self._traffic)
        if not -self.length <= values.snapshot < self.length:
            raise InputError(f"--snapshot is {values.snapshot}; give 0 to {self.length - 1}")
        self.snapshot = values.snapshot % self.length

    @functools.cached_property
    def scale(self) -> float:
        values, at = self._values, self.snapshot
        if values.load is None:
            scale = 1.0 if values.scale is None else values.scale
            self._check_borrowed_unit(scale)
            return scale
        if not (optimum := self._least_mlu(_LOAD_GAP)):
            raise InputError(f"matrix {at} loads no link; give --load another --snapshot")
        return values.load / optimum

    @property
    def unit_name(self) -> str | None:
        """Of all capacities, demands and loads that are shown or written."""
        unit = self.network.unit or self._demands.stated
        return unit and unit.name

    def moment(self) -> Moment:
        at, predictor = self.snapshot, self._values.predictor
        (period,) = self.periods(range(at, at + 1))
        if predictor:
            past = period.series[max(at + 1 - LONGEST_MEMORY, 0) : at + 1]
            matrix, origin = forecast(past, predictor), f"forecast by {predictor} after"
        else:
            matrix, origin = period.series[at : at + 1][0], "from"
        total = " ".join(filter(None, [f"{matrix.sum(dtype=float):.6g}", self.unit_name]))
        scaled = "" if self.scale == 1 else f", scaled by {self.scale:.6g}"
        return Moment(
            period, matrix, at + bool(predictor), f"{total} in all, {origin} matrix {at}{scaled}"
        )

    def intact_tunnels(self) -> Tunnels:
        return self._at_snapshot.tunnels

    def saved_routing(self, path: str | None) -> Plan | None:
        if path is None:
            return None
        plan = read_routing(path)
        with naming(path):
            onto_network(plan, self.network)
        return plan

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

        one = times == range(self.snapshot, self.snapshot + 1)
        intact = [self._at_snapshot] if one else self._intact(times)
        return [Period(tunnels(x), traffic, x.times, capacities, self.name) for x in intact]

    def describe(self, periods: Sequence[Period]) -> Lines:
        """What was read, as labelled lines for a summary."""
        values, network, tunnels = self._values, self.network, periods[-1].tunnels
        lines = describe_network(self.name, network, values.default_capacity)
        count = "1 matrix" if self.length == 1 else f"{self.length:,} matrices"
        lines.append(
            ("Traffic", "; ".join([f"{self._demands_name}: {count}", *self._demands.notes]))
        )
        lines.append(("Units", self._describe_units()))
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

    def _describe_units(self) -> str:
        ours, theirs = (x and x.name for x in (self.network.unit, self._demands.stated))
        if ours and theirs:
            return (
                ours if ours == theirs else f"{ours}, into which the demands' {theirs} were turned"
            )
        if not (ours or theirs):
            return "none stated, so capacities and demands are taken to share one"
        stated, other = ("capacities", "demands") if ours else ("demands", "capacities")
        return f"{ours or theirs}: only the {stated} state it, and the {other} are read in it too"

    def _check_borrowed_unit(self, scale: float) -> None:
        if (
            bool(self.network.unit) == bool(self._demands.stated)
            or self.network.capacity_origin == "equal"
        ):
            return
        least, most = _PLAUSIBLE_MLU
        if (mlu := scale * self._least_mlu(0.01)) and not least <= mlu <= most:
            raise InputError(
                f"{self.name} and {self._demands_name}: only one states a unit, and with both in "
                f"{self.unit_name} the MLU would be {mlu:.3g}; "
                "pass --capacity_unit or --demand_unit for the other"
            )

    @stage("Solving")
    def _least_mlu(self, gap: float) -> float:
        from harp_jax.router import Router

        period, at = self._at_snapshot, self.snapshot
        router = Router(self.network, period.tunnels, "pdhg", gap=gap)
        return router.route(self._traffic[at : at + 1][0], capacities=period.capacities[at]).value

    @functools.cached_property
    def _at_snapshot(self) -> Period:
        return self._intact(range(self.snapshot, self.snapshot + 1))[0]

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
    values: flags.FlagValues, others: Sequence[str | None]
) -> Iterator[PathLike | None]:
    from harp_jax.checkpoint import packaged

    yield from (values.tunnels, *others, packaged(values.objective))
    for workdir in filter(None, others):
        yield from (*Path(workdir).glob("*.npz"), Path(workdir, "metrics.csv"))
    for name, demands in _named(values):
        yield name
        yield from [] if demands is None or demands in GENERATED else demand_files(demands)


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
