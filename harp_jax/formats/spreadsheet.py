"""Writes CSV files in which names stay text when a spreadsheet opens them."""

import contextlib
import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

# Formulas, and what a spreadsheet would respell as a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"\s*[=+\-@'].*|0\d+|\d{12,}|\d*[.,]\d+|\d+(e[+-]?\d+|%)|\d+([-/:]\d+){1,2}|true|false"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[- ]?\d+",
    re.I | re.S,
)


def as_text(name: str) -> str:
    """Dropping one leading ' undoes it."""
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name


@contextlib.contextmanager
def csv_writer(path: Path, columns: Sequence[str]) -> Iterator[Any]:
    # The byte-order mark tells a spreadsheet that the file is UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        yield writer
