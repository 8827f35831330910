"""Units of traffic, as people write them."""

import re
from typing import NamedTuple

from harp_jax.errors import InputError

_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_PER_SECOND = r"(?:ps|/s|/sec|persec|persecond)"
_BITS = re.compile(rf"([kmgt]?)(?:b|bits?){_PER_SECOND}|([kmgt])(?:b|bits?|b?e|ige?)?", re.I)
# Only its case tells MB/s from Mb/s. In MBPS all is upper case, and bits are meant.
_BYTES = re.compile(rf"([kKMGT]?)(?:B|(?i:bytes?)){_PER_SECOND}")
_UNCLEAR = re.compile(r"[KMGT]B(/S)?")


class Unit(NamedTuple):
    name: str
    bits_per_second: float
    mixed: bool = False  # Whether its file also has numbers in other units.

    def per(self, other: "Unit") -> float:
        """How many of the other one of these is."""
        return self.bits_per_second / other.bits_per_second


def find_unit(text: str) -> Unit | None:
    """Reads `Mbps`, `G`, `Gbit/s`, `MB/s` and the like."""
    text = "".join(text.split())
    if match := _BYTES.fullmatch(text):
        return Unit(f"{_spelled(match[1])}B/s", 8 * _PREFIXES[match[1].lower()])
    if (match := _BITS.fullmatch(text)) and not _UNCLEAR.fullmatch(text):
        prefix = match[1] or match[2] or ""
        return Unit(f"{_spelled(prefix)}bps", _PREFIXES[prefix.lower()])
    return None


def read_unit(text: str | None) -> Unit | None:
    unit = None if text is None else find_unit(text)
    if text is not None and unit is None:
        raise InputError(f"'{text}' is no clear unit of traffic; write bps, Mbps, Gbps or MB/s")
    return unit


def _spelled(prefix: str) -> str:
    return prefix.upper().replace("K", "k")
