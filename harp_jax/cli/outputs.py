"""What every command prints, and its check that an output destroys no input."""

from collections.abc import Collection, Iterable
from pathlib import Path

from harp_jax.errors import InputError, counted, printable
from harp_jax.files import PathLike, check_writable
from harp_jax.network import Network
from harp_jax.progress import end_display

Lines = list[tuple[str, str]]


def check_out(
    out: PathLike | None, suffixes: Collection[str], sources: Iterable[PathLike | None]
) -> None:
    if out is None:
        return
    check_writable(out, suffixes)
    if Path(out).exists() and any(
        x and Path(x).exists() and Path(out).samefile(x) for x in sources
    ):
        raise InputError(f"{out}: this is one of the inputs; give --out another name")


def describe_network(name: str, network: Network, default_capacity: str | None) -> Lines:
    sizes = f"{network.num_nodes:,} nodes, {counted(network.num_links, 'directed link')}"
    lines = [("Network", "; ".join([f"{name}: {sizes}", *network.notes]))]
    least, most = network.capacities.min(), network.capacities.max()
    capacities = f"{least:g}" if least == most else f"{least:g} to {most:g}"
    capacities += f" {network.unit.name}" if network.unit else ""
    if network.capacity_origin == "equal":
        capacities = f"unknown, so assumed equal at {most:g}; the MLU is only relative"
    elif network.capacity_origin == "default":
        value = "" if default_capacity is None else f"to be {default_capacity} "
        capacities += f", assumed {value}where none is stated"
    return [*lines, ("Capacities", capacities)]


def print_summary(lines: Lines) -> None:
    end_display()
    width = max(len(label) for label, _ in lines) + 2
    print("\n".join(f"{label:<{width}}{printable(text)}" for label, text in lines))
