"""Times as people write them. Only their order matters."""

import re
from collections.abc import Sequence

import numpy as np

from harp_jax.errors import InputError
from harp_jax.formats.numbers import Place

_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE]\+?\d+)?")
_YEAR_LAST = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(?!\d),?(.*)", re.S)
_COMPACT = re.compile(r"(?<=^\d{8})[-_](?=\d{4}(\d\d)?$)")
LIKE_A_TIME = re.compile(r"\d+[./-]\w+[./-]\d+|\d:\d\d|^\d{10}$")


def read_times(texts: Sequence[str], place: Place) -> np.ndarray:
    """Numbers, or dates. Of 01/02/2005, the texts that read in only one way tell day from month."""
    if all(_NUMBER.fullmatch(text) for text in texts):
        return np.array([text.replace(",", ".") for text in texts], float)
    ways = (True, False) if any(map(_YEAR_LAST.fullmatch, texts)) else (True,)
    readings = [_dates(texts, day_first) for day_first in ways]
    whole = [dates for dates in readings if not np.isnat(dates).any()]
    if not whole:
        index = max(int(np.isnat(dates).argmax()) for dates in readings)
        raise InputError(
            f"{place(index)}: '{texts[index]}' is not a time like the others; "
            "write times as 2005-01-31 23:45, or as numbers"
        )
    if (whole[0].argsort(kind="stable") != whole[-1].argsort(kind="stable")).any():
        index = int((whole[0] != whole[-1]).argmax())
        raise InputError(
            f"{place(index)}: '{texts[index]}' could have the day or the month first, which "
            "changes the order of the matrices; write dates as 2005-01-31"
        )
    return whole[0]


def _dates(texts: Sequence[str], day_first: bool) -> np.ndarray:
    import pandas as pd

    def year_first(text: str) -> str:
        if not (match := _YEAR_LAST.fullmatch(text)):
            # SNDlib's 20050131-2345 would pass for a day in some time zone.
            return _COMPACT.sub("T", text) if _NUMBER.search(text) else ""
        first, _, second, year, rest = match.groups()
        day, month = (first, second) if day_first else (second, first)
        year = year if len(year) == 4 else f"{19 if year > '69' else 20}{year}"
        return f"{year}-{month:0>2}-{day:0>2}{rest}" if int(month) <= 12 else ""

    spelled = [year_first(text) for text in texts]
    return pd.to_datetime(spelled, format="mixed", utc=True, errors="coerce").to_numpy("M8[us]")
