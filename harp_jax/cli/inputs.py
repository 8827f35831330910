"""Turns the shared flags into a network, tunnels, demands and routers."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import flags

from harp_jax.errors import InputError
from harp_jax.failures import capacities_after, reconnected
from harp_jax.files import PathLike
from harp_jax.formats.demands import demand_files, read_demands
from harp_jax.formats.topology import read_network
from harp_jax.formats.tunnel_list import read_tunnels
from harp_jax.network import LARGEST, Network
from harp_jax.options import check_objective
from harp_jax.router import Router
from harp_jax.traffic.generators import gravity, ones
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.search import find_tunnels

_GENERATED = (None, "gravity", "ones")
_LOAD_GAP = 1e-5


class Traffic(NamedTuple):
    """A series whose matrices are generated or copied only when asked for."""

    length: int
    matrices: Callable[[Sequence[int]], np.ndarray]


class Inputs(NamedTuple):
    network: Network
    capacities: np.ndarray  # After the failures.
    tunnels: Tunnels  # With new ones for the pairs that the failures stranded.
    traffic: Traffic  # Scaled.
    snapshot: int
    scale: float


def read_inputs(values: flags.FlagValues, failures: Sequence[str] = ()) -> Inputs:
    """Checks everything that is quick to check before it searches for tunnels."""
    if values.topology is None:
        raise InputError("no network; give --topology a file, or a name such as sndlib/polska")
    if values.scale is not None and values.load is not None:
        raise InputError("--scale and --load both set the demands' size; give one of them")
    for name in ("scale", "load"):
        if not 0 <= (getattr(values, name) or 0) <= LARGEST:
            raise InputError(
                f"--{name} is {values[name].value}; give a number from 0 to {LARGEST:g}"
            )
    network = read_network(values.topology, default_capacity=values.default_capacity)
    check_objective(values.objective, network.capacity_origin)
    capacities = capacities_after(network, failures)
    traffic = _read_traffic(values, network)
    if not -traffic.length <= values.snapshot < traffic.length:
        raise InputError(f"--snapshot is {values.snapshot}; give 0 to {traffic.length - 1}")
    snapshot, metric = values.snapshot % traffic.length, values.tunnel_metric
    if values.tunnels:
        tunnels = read_tunnels(values.tunnels, network, metric=metric)
    else:
        tunnels = find_tunnels(network, values.k, values.tunnel_rule, metric=metric, progress=True)
    scale = 1.0 if values.scale is None else values.scale
    if values.load is not None:
        optimum = Router(network, tunnels, "pdhg", gap=_LOAD_GAP).route(
            traffic.matrices([snapshot])[0]
        )
        if not optimum.value:
            raise InputError(f"matrix {snapshot} loads no link; give --load another --snapshot")
        scale = values.load / optimum.value
    if not values.tunnels:
        tunnels = reconnected(tunnels, capacities, values.tunnel_rule)

    def scaled(times: Sequence[int]) -> np.ndarray:
        return (
            traffic.matrices(times) if scale == 1 else traffic.matrices(times) * np.float64(scale)
        )

    return Inputs(network, capacities, tunnels, Traffic(traffic.length, scaled), snapshot, scale)


def build_router(
    values: flags.FlagValues, inputs: Inputs, method: str | None, checkpoint: str | None
) -> Router:
    return Router(
        inputs.network,
        inputs.tunnels,
        method,
        values.objective,
        values.gap,
        values.prefer,
        checkpoint,
        max_iterations=values.max_iterations,
        time_limit=values.time_limit,
    )


def check_not_an_input(values: flags.FlagValues, out: PathLike) -> None:
    if not Path(out).exists():
        return
    sources = [values.topology, values.tunnels, values.checkpoint]
    sources += [] if values.demands in _GENERATED else demand_files(values.demands)
    sources += Path(values.checkpoint).glob("*.npz") if values.checkpoint else []
    if any(source and Path(source).exists() and Path(out).samefile(source) for source in sources):
        raise InputError(f"{out}: this is one of the inputs; give --out another name")


def describe(values: flags.FlagValues, inputs: Inputs) -> list[tuple[str, str]]:
    """What was read, as labelled lines for a summary."""
    network, tunnels = inputs.network, inputs.tunnels
    lines = [
        (
            "Network",
            f"{values.topology}: {network.num_nodes:,} nodes, {network.num_links:,} directed links",
        )
    ]
    if network.capacity_origin == "equal":
        lines.append(
            (
                "Capacities",
                f"unknown, so assumed equal at {network.capacities[0]:g}; the MLU is only relative",
            )
        )
    elif network.capacity_origin == "default":
        lines.append(
            ("Capacities", f"assumed to be {values.default_capacity:g} where none is stated")
        )
    if changed := np.count_nonzero(inputs.capacities != network.capacities):
        lines.append(("Failures", f"{', '.join(values.fail)}: {changed} directed links affected"))
    origin = values.tunnels or f"{values.tunnel_rule} by {values.tunnel_metric}"
    lines.append(("Tunnels", f"{tunnels.num_tunnels:,} for {tunnels.num_pairs:,} pairs, {origin}"))
    return lines


def print_summary(lines: list[tuple[str, str]]) -> None:
    width = max(len(label) for label, _ in lines) + 2
    print("\n".join(f"{label:<{width}}{text}" for label, text in lines))


def _read_traffic(values: flags.FlagValues, network: Network) -> Traffic:
    if values.demands == "gravity":
        return Traffic(values.num_matrices, lambda times: gravity(network, times, seed=values.seed))
    if values.demands == "ones":
        series = ones(network)
    elif values.demands is not None:
        series = read_demands(values.demands, network)
    elif network.demands is not None:
        series = network.demands[None]
    else:
        raise InputError(
            f"{values.topology}: it carries no demands; give --demands a file, gravity or ones"
        )
    return Traffic(len(series), lambda times: series[np.asarray(times)])
