"""Finds the demands that a file, folder or glob holds, and brings them into the network's unit."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harp_jax import spilling
from harp_jax.errors import InputError
from harp_jax.files import PathLike, naming
from harp_jax.formats import harp_layout, sndlib
from harp_jax.formats.csv_demands import read_csv_demands
from harp_jax.formats.dote_layout import read_hist
from harp_jax.formats.kinds import SUFFIXES, kind_of
from harp_jax.formats.npz_demands import read_npz_demands
from harp_jax.formats.pickles import load_pickled_array
from harp_jax.formats.traffic import Traffic, by_node_number
from harp_jax.network import Network
from harp_jax.progress import Stage, stage
from harp_jax.units import Unit, read_unit


def read_demands(source: PathLike, network: Network, *, unit: str | None = None) -> np.ndarray:
    """Reads a file, folder or glob as [time, nodes, nodes], in the network's order and unit.

    Matrices follow their times if every file has them, and otherwise the files' names, with numbers
    compared as numbers. Traffic from a node to itself is left out.

    Args:
        source: The file, folder or glob.
        network: Whose nodes the demands name.
        unit: Such as `Mbps`, for a file that states none. Without either, the network's.
    """
    return read_traffic(source, network, read_unit(unit)).series


def read_traffic(source: PathLike, network: Network, unit: Unit | None) -> Traffic:
    """Like `read_demands`, with the unit that the files state, and notes on what was read."""
    paths, parts = demand_files(source), []

    def each_series(reading: Stage) -> Iterator[np.ndarray]:
        """In the first file's unit."""
        for path in paths:
            part = _read_file(path, network, unit)
            parts.append(part._replace(series=np.zeros(0), unit=part.unit or unit))
            own, first = parts[-1].unit, parts[0].unit
            factor = own.per(first) if own and first else 1
            yield part.series if factor == 1 else spilling.scaled(part.series, factor)
            reading.done += 1

    with stage("Reading", len(paths) if len(paths) > 1 else None) as reading:
        series = spilling.concatenated(each_series(reading))
        with naming(source):
            return reconciled(_in_time_order(series, parts), network)


def reconciled(traffic: Traffic, network: Network) -> Traffic:
    """In the network's unit, and without traffic from a node to itself."""
    series, theirs, ours = traffic.series, traffic.unit, network.unit
    if (only := theirs or ours) and not (theirs and ours) and only.mixed:
        stated, bare = ("demands", "capacity") if theirs else ("capacities", "demand")
        raise InputError(
            f"the {stated} are in several units, and no {bare} has one; pass --{bare}_unit"
        )
    if theirs and ours and theirs.per(ours) != 1:
        series = network.checked_series(spilling.scaled(series, np.array(theirs.per(ours))))
    if own := np.einsum("tii->", series, dtype=float):
        series = spilling.scaled(series, ~np.eye(network.num_nodes, dtype=bool))
        note = f"ignored {own:.6g} of traffic from nodes to themselves"
        traffic = traffic._replace(notes=(*traffic.notes, note))
    return traffic._replace(series=series)


def demand_files(source: PathLike) -> list[Path]:
    path = Path(source)
    if path.is_file():
        return [path]
    if path.is_dir():
        paths = [x for x in path.glob("[!.]*") if x.suffix.lower() in {*SUFFIXES} - {".json"}]
        paths = [x for x in paths if x.suffix.lower() == ".npz"] or paths
        if len(kinds := sorted({x.suffix.lower() for x in paths})) > 1:
            example = path / f"*{kinds[0]}"
            raise InputError(
                f"{source}: it holds {', '.join(kinds)} files; choose, as in '{example}'"
            )
    else:
        paths = [Path(file) for file in glob.glob(str(source))]  # noqa: PTH207 - may be absolute
    if not paths:
        raise InputError(f"{source}: no such file of demands; check the path")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(30), str(path)))


def _read_file(path: Path, network: Network, unit: Unit | None) -> Traffic:
    with naming(path):
        match kind_of(path):
            case "csv":
                return read_csv_demands(path, network, unit)
            case "npz":
                return read_npz_demands(path, network)
            case "sndlib":
                return sndlib.sndlib_demands(sndlib.read_native(path), network)
            case "sndlib_xml":
                return sndlib.sndlib_demands(sndlib.read_xml(path), network)
            case "manifest":
                return harp_layout.manifest_demands(path, network)
            case "hist":
                return read_hist(path, network)
            case "pickle":
                demands = load_pickled_array(path)
                # Teal's are square, and HARP's one column.
                if demands.ndim > 1 and demands.shape[-1] == demands.shape[-2] > 1:
                    return by_node_number(demands, network)
                return harp_layout.listed_demands(path, demands, network)
        raise InputError("this kind of file holds no demands; give CSV, NPZ, SNDlib, .pkl or .hist")


def _in_time_order(series: np.ndarray, parts: list[Traffic]) -> Traffic:
    """The parts give the units, times and notes of the files that the series was joined from."""
    units = [part.unit for part in parts]
    if any(units) and not all(units):
        raise InputError("only some files state a unit; pass --demand_unit for the others")
    unit = units[0]
    unit = unit and unit._replace(mixed=unit.mixed or len(set(units)) > 1)
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    times = [part.times for part in parts if part.times is not None]
    if len(times) < len(parts):
        return Traffic(series, None, unit, notes)
    if len({part.dtype.kind == "M" for part in times}) > 1:
        raise InputError("some times are dates and others numbers; use one kind")
    order = np.argsort(joined := np.concatenate(times), kind="stable")
    if (np.diff(order) != 1).any():
        series = series.take(order, 0, spilling.zeros(series.shape, series.dtype), mode="clip")
    return Traffic(series, joined[order], unit, notes)
