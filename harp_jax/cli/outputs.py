"""What every command prints, and its check that an output destroys no input."""

from collections.abc import Iterable
from pathlib import Path

from harp_jax.errors import InputError
from harp_jax.files import PathLike
from harp_jax.network import Network

Lines = list[tuple[str, str]]


def check_not_an_input(out: PathLike, sources: Iterable[PathLike | None]) -> None:
    if Path(out).exists() and any(
        x and Path(x).exists() and Path(out).samefile(x) for x in sources
    ):
        raise InputError(f"{out}: this is one of the inputs; give --out another name")


def describe_network(name: str, network: Network, default_capacity: float | None) -> Lines:
    lines = [
        ("Network", f"{name}: {network.num_nodes:,} nodes, {network.num_links:,} directed links")
    ]
    if network.capacity_origin == "equal":
        capacity = f"{network.capacities.max():g}"
        lines.append(
            ("Capacities", f"unknown, so assumed equal at {capacity}; the MLU is only relative")
        )
    elif network.capacity_origin == "default":
        value = "" if default_capacity is None else f"to be {default_capacity:g} "
        lines.append(("Capacities", f"assumed {value}where none is stated"))
    return lines


def print_summary(lines: Lines) -> None:
    width = max(len(label) for label, _ in lines) + 2
    print("\n".join(f"{label:<{width}}{text}" for label, text in lines))
