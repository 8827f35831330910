"""What the columns of a table hold, by the names that people give them."""

import re
from collections.abc import Sequence

from harp_jax.errors import InputError
from harp_jax.units import Unit, find_unit

# Each lists its names from the clearest down. "" is a header that is only a unit, such as Mbps.
SOURCE = ("source", "src", "from", "origin", "ingress", "sender")
TARGET = ("target", "destination", "dst", "dest", "to", "egress", "receiver", "sink")
LINK_SOURCE, LINK_TARGET = (*SOURCE, "a", "1", "u"), (*TARGET, "b", "z", "2", "v")
CAPACITY = ("capacity", "cap", "bandwidth", "bw", "speed", "rate", "")
DEMAND = (
    "demand",
    "traffic",
    "rate",
    "throughput",
    "bandwidth",
    "bw",
    "",
    "volume",
    "load",
    "value",
)
TIME = (
    "timestamp",
    "datetime",
    "time",
    "ts",
    "epoch",
    "snapshot",
    "interval",
    "period",
    "hour",
    "t",
)
DATE, UNIT = ("date", "day"), ("unit", "units")

_FILLERS = {"node", "router", "site", "pop", "name", "id", "end", "link", "in", "utc", "start"}
_WORD = re.compile(r"[^\W\d_]+(?:/[sS](?:ec)?\b)?|\d+")


def column_of(header: Sequence[str], names: Sequence[str]) -> int | None:
    """The one column that has the clearest of these names."""
    keys = [_key(cell) for cell in header]
    for name in names:
        found = [column for column, key in enumerate(keys) if key == name]
        if len(found) > 1:
            both = " and ".join(f"'{header[column]}'" for column in found[:2])
            raise InputError(f"columns {both} could each be the {names[0]}; rename or remove one")
        if found:
            return found[0]
    return None


def has_columns(header: Sequence[str], *each: Sequence[str]) -> bool:
    keys = {_key(cell) for cell in header}
    return all(keys.intersection(names) for names in each)


def unit_of(cell: str) -> Unit | None:
    return next(filter(None, map(_unit, _words(cell))), None)


def _words(cell: str) -> list[str]:
    return _WORD.findall(re.sub(r"(?<=[a-z]{3})(?=[A-Z])", " ", cell))


def _unit(word: str) -> Unit | None:
    return None if word.lower() in ("t", "te") else find_unit(word)


def _key(cell: str) -> str | None:
    """A header without its unit, its brackets and words such as `node`."""
    words = (x.casefold() for x in _words(re.sub(r"\(.*\)|\[.*\]", "", cell)) if not _unit(x))
    key = "".join(word for word in words if word not in _FILLERS)
    return key if key or unit_of(cell) else None
