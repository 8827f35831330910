"""A traffic export: a row for each demand, or a labelled square. Either may have times."""

import functools

import numpy as np

from harp_jax.errors import InputError, counted
from harp_jax.files import PathLike
from harp_jax.formats import headers
from harp_jax.formats.sheet import Sheet, joined
from harp_jax.formats.times import LIKE_A_TIME, read_times
from harp_jax.formats.traffic import Traffic, node_indices, summed
from harp_jax.network import Network, folded
from harp_jax.units import Unit

_NO_DEMAND = ("-", "\u2013", "\u2014", "x", "X")


def read_csv_demands(path: PathLike, network: Network, unit: Unit | None) -> Traffic:
    nodes = {folded(node) for node in network.nodes}

    def is_square(row: list[str]) -> bool:
        cells = [folded(cell) in nodes for cell in row[1:] if cell]
        return bool(row) and folded(row[0]) not in nodes and sum(cells) >= max(2, len(cells) / 2)

    def is_list(row: list[str]) -> bool:
        return headers.has_columns(row, headers.SOURCE, headers.TARGET)

    wanted = "source,target,demand, or an empty cell and then the names of the nodes"
    sheet = Sheet(path, lambda row: is_list(row) or is_square(row), wanted)
    return (_list if is_list(sheet.header) else _square)(sheet, network, unit)


def _list(sheet: Sheet, network: Network, unit: Unit | None) -> Traffic:
    names = headers.SOURCE, headers.TARGET, headers.DEMAND, headers.UNIT, headers.DATE, headers.TIME
    roles = [headers.column_of(sheet.header, each) for each in names]
    source, target, demand, units, *clock = roles
    others = [column for column, name in enumerate(sheet.header) if name and column not in roles]
    if demand is None and len(others) != 1:
        raise InputError("no column holds the demands; name one demand, traffic or Mbps")
    demand = others.pop() if demand is None else demand
    assert source is not None and target is not None
    sheet.load([demand] if units is None else [])
    sheet.check_no_stray_cells([source, target, demand])
    ends = _nodes(sheet, source, network), _nodes(sheet, target, network)
    unit = headers.unit_of(sheet.header[demand]) or unit
    rates, unit = sheet.rates([demand], unit, unit_column=units)
    if (empty := np.isnan(rates)).any():
        raise InputError(f"{sheet.place(int(empty.argmax()), demand)} is empty; give a number")
    times, moments = _times(sheet, [column for column in clock if column is not None])
    traffic = summed(network.num_nodes, moments, *ends, rates[:, 0])
    for column in others if traffic.notes else []:
        texts = sheet.labels(column, required=False).texts
        if len(texts) > 1 and all(LIKE_A_TIME.search(text) for text in texts):
            raise InputError(
                f"pairs repeat, and column '{sheet.header[column]}' looks like times; "
                "name it time, or remove it to have the rows add up"
            )
    notes = (*traffic.notes, *(f"ignored column '{sheet.header[x]}'" for x in others))
    return Traffic(traffic.series, times, unit, notes)


def _square(sheet: Sheet, network: Network, unit: Unit | None) -> Traffic:
    """Sources go down, and targets across. Columns of times may come before the sources."""
    header, nodes = sheet.header, {folded(node) for node in network.nodes}
    first = next(column for column, name in enumerate(header) if folded(name) in nodes)
    targets = [column for column in range(first, len(header)) if header[column]]
    across = node_indices(network, [header[x] for x in targets], lambda _: "the header")
    sheet.load(targets)
    sheet.check_no_stray_cells(targets)
    labelled = [x for x in range(first) if sheet.labels(x, required=False).texts != [""]]
    clock = [x for x in labelled if headers.has_columns([header[x]], headers.DATE + headers.TIME)]
    sources = [column for column in labelled if column not in clock]
    if len(sources) != 1:
        cause = f"the network has no node '{header[sources[-1]]}'" if sources else "no sources"
        raise InputError(
            f"the header: {cause}; before the targets' columns put one of sources, "
            "and perhaps one named time"
        )
    down = _nodes(sheet, sources[0], network)
    unit = headers.unit_of(header[sources[0]]) or unit
    rates, unit = sheet.rates(targets, unit, blanks=_NO_DEMAND)
    times, moments = _times(sheet, clock)
    grid = np.broadcast_arrays(np.reshape(moments, (-1, 1)), down[:, None], across)
    traffic = summed(network.num_nodes, *(x.ravel() for x in (*grid, np.nan_to_num(rates))))
    notes = list(traffic.notes)
    if blanks := np.count_nonzero(np.isnan(rates) & (grid[1] != grid[2])):
        notes.append(f"took {counted(int(blanks), 'empty cell')} as no demand")
    if silent := len(np.setdiff1d(across, down)):
        notes.append(f"found no row for {counted(silent, 'node')}")
    return Traffic(traffic.series, times, unit, tuple(notes))


def _nodes(sheet: Sheet, column: int, network: Network) -> np.ndarray:
    labels = sheet.labels(column)
    return node_indices(network, labels.texts, sheet.place_of(labels, column))[labels.codes]


def _times(sheet: Sheet, columns: list[int]) -> tuple[np.ndarray | None, np.ndarray | int]:
    """The distinct times in order, and each row's place among them."""
    if not columns:
        return None, 0
    labels = functools.reduce(joined, map(sheet.labels, columns))
    times = read_times(labels.texts, sheet.place_of(labels, columns[0]))
    times, moments = np.unique(times, return_inverse=True)
    return times, moments.astype(np.int32)[labels.codes]
