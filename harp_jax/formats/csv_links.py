"""A spreadsheet of links."""

import contextlib

import numpy as np

from harp_jax.errors import InputError
from harp_jax.files import PathLike
from harp_jax.formats import headers
from harp_jax.formats.listing import Listing, both_ways
from harp_jax.formats.numbers import decimal_marks
from harp_jax.formats.sheet import Sheet
from harp_jax.network import ListedLink, check_link_count, folded
from harp_jax.units import Unit

_ENDS = headers.LINK_SOURCE, headers.LINK_TARGET


def list_csv_links(path: PathLike, unit: Unit | None) -> Listing:
    """A link runs both ways unless its reverse is listed too. Other numbers become attributes."""
    sheet = Sheet(path, _is_header, "source,target,capacity")
    sheet.load()
    roles = [headers.column_of(sheet.header, x) for x in (*_ENDS, headers.CAPACITY, headers.UNIT)]
    source, target, capacity, units = roles
    assert source is not None and target is not None
    sheet.check_no_stray_cells([source, target])
    check_link_count(len(sheet.labels(source).codes))
    columns, ignored = {}, []
    for column, name in enumerate(sheet.header):
        if name and column not in roles:
            ignored.append(name)
            with contextlib.suppress(InputError):
                columns[name] = sheet.rates([column], None).values[:, 0]
                ignored.pop()
    if capacity is not None:
        unit = headers.unit_of(sheet.header[capacity]) or unit
        values, unit = sheet.rates([capacity], unit, unit_column=units)
        columns["capacity"] = values[:, 0]
    # A name pasted from a web page has spaces that nobody can type.
    names = ([" ".join(x.split()) for x in sheet.labels(end).each()] for end in (source, target))
    pairs = list(zip(*names, strict=True))
    links: list[ListedLink] = [
        (a, b, {name: float(x[row]) for name, x in columns.items() if not np.isnan(x[row])})
        for row, (a, b) in enumerate(pairs)
    ]
    notes = [f"ignored column '{name}'" for name in ignored]
    return Listing(_nodes(sheet, pairs), both_ways(links, unless_listed=True), unit, notes=notes)


def _is_header(row: list[str]) -> bool:
    """A first link such as `a,b,10` or `node1,node2,1G` must not pass for a missing header."""
    named = headers.has_columns(row, headers.CAPACITY) or all(len(cell) != 1 for cell in row)
    return named and headers.has_columns(row, *_ENDS) and not any(map(decimal_marks, row))


def _nodes(sheet: Sheet, pairs: list[tuple[str, ...]]) -> list[str]:
    """A slip of the shift key would otherwise split a site in two."""
    spellings: dict[str, str] = {}
    for row, pair in enumerate(pairs):
        for name in pair:
            if (first := spellings.setdefault(folded(name), name)) != name:
                raise InputError(
                    f"{sheet.place(row)}: '{name}' and '{first}' differ only in letter case or "
                    "in how an accent is stored; spell one node alike, or rename one of two"
                )
    return list(spellings.values())
