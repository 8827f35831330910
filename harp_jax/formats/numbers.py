"""Numbers as people write them: with decimal commas, thousands marks and units."""

import collections
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from harp_jax.errors import InputError
from harp_jax.network import LARGEST
from harp_jax.units import Unit, find_unit

Place = Callable[[int], str]  # Names where a text stands in its file.

_EXPONENT = r"(?:[eE][+-]?\d+)?"
_PARTS = re.compile(rf"([+-]?[\d.,]*\d[.,]?{_EXPONENT})\s*(.*)", re.S | re.A)
_GROUP_MARK = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_STYLES = {
    point: re.compile(rf"[+-]?(?:\d*|[1-9]\d?\d?(?:[{group}]\d{{3}})+)(?:[{point}]\d*)?{_EXPONENT}")
    for point, group in (".,", ",.")
}


class Rates(NamedTuple):
    values: np.ndarray  # NaN for an empty text.
    unit: Unit | None


def decimal_marks(text: str) -> set[str]:
    """Those under which this is a number. Both fit 12 and 1,234."""
    number = _split(text)[0]
    return {mark for mark, style in _STYLES.items() if number and style.fullmatch(number)}


def read_rates(texts: Sequence[str], unit: Unit | None, place: Place, usual: str = ".,") -> Rates:
    """Reads numbers that are not negative, all in one unit.

    Args:
        texts: Such as `2.5`, `2,5`, `10,000` or `2.5 Gbps`.
        unit: That of a bare number. Without one, the result is in the commonest unit stated.
        place: For messages.
        usual: The marks that need no evidence to count as in 1,234.5.
    """
    parts = [_split(text) for text in texts]
    units = {suffix: find_unit(suffix) for suffix in {suffix for _, suffix in parts}}
    evidence: dict[str, int] = {}
    for index, (number, suffix) in enumerate(parts):
        marks = [mark for mark, style in _STYLES.items() if style.fullmatch(number)]
        if not marks or (suffix and not (number and units[suffix])):
            raise InputError(
                f"{place(index)}: '{texts[index]}' is not a number; write it like 2.5 or 2.5 Gbps"
            )
        if len(marks) == 1:
            evidence.setdefault(marks[0], index)
    point = _decimal_mark([number for number, _ in parts], evidence, place, usual)
    plain = str.maketrans({".": None, ",": None} | {point: "."})
    values = np.array([number.translate(plain) or "nan" for number, _ in parts], float)
    if len(wrong := np.flatnonzero((values < 0) | (values > LARGEST))):
        raise InputError(f"{place(wrong[0])} is {texts[wrong[0]]}; give 0 to {LARGEST:g}")
    return _in_one_unit(values, [units[suffix] for _, suffix in parts], unit, place)


def _split(text: str) -> tuple[str, str]:
    match = _PARTS.fullmatch(_GROUP_MARK.sub("", text := text.strip()))
    return (match[1], match[2]) if match else ("", text)


def _decimal_mark(numbers: list[str], evidence: dict[str, int], place: Place, usual: str) -> str:
    if len(evidence) == 2:
        first, second = sorted(evidence.values())
        raise InputError(
            f"{place(second)}: {numbers[second]} and {numbers[first]} have different decimal "
            "marks; use one for all"
        )
    unusual = set(".,") - set(usual)
    for index, number in enumerate(() if evidence else numbers):
        if unusual.intersection(number):
            raise InputError(
                f"{place(index)}: the mark in {number} could be for thousands or for decimals; "
                "drop thousands marks, or give one number more or fewer decimals"
            )
    return next(iter(evidence), ".")


def _in_one_unit(
    values: np.ndarray, own: list[Unit | None], unit: Unit | None, place: Place
) -> Rates:
    if not (stated := collections.Counter(filter(None, own))):
        return Rates(values, unit)
    if unit is None:
        if bare := [index for index, x in enumerate(own) if x is None and values[index] > 0]:
            raise InputError(
                f"{place(bare[0])}: {values[bare[0]]:g} has no unit, and other numbers have; "
                "give it one, or pass --capacity_unit or --demand_unit"
            )
        unit = max(stated, key=lambda x: (stated[x], x))._replace(mixed=len(stated) > 1)
    return Rates(values * np.array([x.per(unit) if x else 1 for x in own]), unit)
