"""A table in a CSV file, wherever it starts and whatever separates its cells."""

import csv
import io
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from harp_jax.errors import InputError
from harp_jax.files import PathLike, decoding, read_bytes
from harp_jax.formats.numbers import Rates, decimal_marks, read_rates
from harp_jax.network import LARGEST, as_number
from harp_jax.units import Unit

_SEPARATORS = ",;\t| "
_HEAD_ROWS = 100
# Where commas separate cells, 1,234 and 1.234 are as in English. Elsewhere they need not be.
_USUAL_MARKS = {",": ".,", ";": ""}


class Labels(NamedTuple):
    """A column as its distinct texts, of which there are far fewer than rows."""

    texts: list[str]
    codes: np.ndarray  # [rows]

    def each(self) -> list[str]:
        return [self.texts[code] for code in self.codes.tolist()]


class Sheet:
    """Finds the header. `load` then reads the rows below it, without the empty ones."""

    def __init__(self, path: PathLike, is_header: Callable[[list[str]], bool], wanted: str) -> None:
        self._bytes = read_bytes(path, growth=4)
        with decoding():
            text = io.TextIOWrapper(io.BytesIO(self._bytes), "utf-8-sig", newline="")
            lines = list(itertools.islice(text, _HEAD_ROWS))
        for separator in _SEPARATORS:
            self._separator = separator
            rows = self._cells(lines)
            for number, row in enumerate(rows, start=1):
                if is_header(row):
                    self._skipped, self._head = number, rows[number:]
                    self.header = row + [""] * (max(map(len, [row, *self._head])) - len(row))
                    return
        cause = "no row is a header" if "".join(lines).strip() else "the file is empty"
        raise InputError(f"{cause}; begin the table with a row such as {wanted}")

    def load(self, numbers: Sequence[int] = ()) -> None:
        """Columns of plain `numbers` take the fast way. Any other is read as text."""
        self._check_ending()
        point = self._plain_decimal_mark(numbers)
        if not (point and self._read(numbers, point)):
            self._read((), ".")
        if not len(self._rows):
            raise InputError(f"nothing follows the header in row {self._skipped}; add the rows")

    def place(self, row: int, column: int | None = None) -> str:
        name = "" if column is None else f", column '{self.header[column] or column + 1}'"
        return f"row {self._skipped + 1 + self._rows[row]}{name}"

    def place_of(self, labels: Labels, column: int) -> Callable[[int], str]:
        """Where each distinct text first stands."""
        return lambda code: self.place(int((labels.codes == code).argmax()), column)

    def labels(self, column: int, *, required: bool = True) -> Labels:
        labels = self._columns[column]
        if required and "" in labels.texts:
            place = self.place_of(labels, column)(labels.texts.index(""))
            raise InputError(f"{place} is empty; fill it in, or remove the row")
        return labels

    def rates(
        self,
        columns: Sequence[int],
        unit: Unit | None,
        *,
        unit_column: int | None = None,
        blanks: Sequence[str] = (),
    ) -> Rates:
        """[rows, columns] In one style and unit, with NaN in empty cells and for `blanks`."""
        cells = [self._columns[column] for column in columns]
        if not isinstance(cells[0], Labels):
            return Rates(np.stack(cells, axis=1), unit)
        if unit_column is not None:
            cells = [joined(x, self.labels(unit_column, required=False)) for x in cells]
        starts = np.cumsum([0, *(len(x.texts) for x in cells)])

        def place(index: int) -> str:
            which = int(np.searchsorted(starts, index, side="right")) - 1
            return self.place_of(cells[which], columns[which])(index - starts[which])

        texts = ["" if text in blanks else text for x in cells for text in x.texts]
        values, unit = read_rates(texts, unit, place, _USUAL_MARKS.get(self._separator, "."))
        codes = np.stack([x.codes + start for x, start in zip(cells, starts, strict=False)], axis=1)
        return Rates(values[codes], unit)

    def check_no_stray_cells(self, used: Sequence[int]) -> None:
        """A cell past the header's last is often the far half of a number such as 1,5."""
        named = max(*used, *(column for column, name in enumerate(self.header) if name))
        for column in range(named + 1, len(self.header)):
            if not (empty := _equal(self._columns[column], "")).all():
                raise InputError(
                    f"{self.place(int(empty.argmin()))} has more cells than the header; "
                    "name every column, and quote a cell that holds the separator"
                )

    def _cells(self, lines: list[str]) -> list[list[str]]:
        try:
            rows = list(csv.reader(lines, delimiter=self._separator, skipinitialspace=True))
        except csv.Error:
            return []
        return [[cell.strip() for cell in row] for row in rows]

    def _check_ending(self) -> None:
        last = self._bytes[max(self._bytes.rfind(end) for end in b"\r\n") + 1 :]
        cells = [cell for row in self._cells([last.decode(errors="replace")]) for cell in row]
        if any(cells) and any(self.header[len(cells) :]):
            row = len(self._bytes.splitlines())
            raise InputError(f"row {row}, the last, is cut off; give the whole file")

    def _plain_decimal_mark(self, numbers: Sequence[int]) -> str | None:
        """The mark, if the first rows settle it."""
        marks = set(".,") if numbers else set()
        for row in filter(any, self._head):
            marks = marks.intersection(*(decimal_marks(x) for i in numbers for x in row[i : i + 1]))
        if len(marks) == 2 and self._separator == ";":
            return None if b"," in self._bytes else ","
        return max(marks, default=None)

    def _read(self, numbers: Sequence[int], point: str) -> bool:
        """Whether all `numbers` were plain. Reading them as text says what is wrong with others."""
        import pandas as pd

        # Categories are fastest, but where a stretch of rows allows it, pandas turns their names
        # into numbers, and so 007 into 7.
        kinds: dict[int, Any] = dict.fromkeys(range(len(self.header)), object)
        if numbers:
            words = (
                x for row in self._head for x, cell in enumerate(row) if as_number(cell) is None
            )
            kinds |= dict.fromkeys(words, "category") | dict.fromkeys(numbers, float)
        try:
            with decoding():
                frame = pd.read_csv(
                    io.BytesIO(self._bytes),
                    sep=self._separator,
                    names=list(kinds),
                    skiprows=self._skipped,
                    dtype=kinds,
                    decimal=point,
                    keep_default_na=False,
                    na_values={column: [""] for column in numbers},
                    skip_blank_lines=False,
                    skipinitialspace=True,
                )
            self._keep([x.to_numpy() if x.dtype == float else _labels(x) for _, x in frame.items()])
        except (ValueError, TypeError) as error:
            if numbers:
                return False
            if isinstance(error, InputError):
                raise
            cause = str(error).rpartition("error: ")[2].strip()
            raise InputError(f"not a whole table ({cause}); mend that row") from None
        values = (self._columns[column] for column in numbers)
        return all(((x >= 0) & (x <= LARGEST)).all() for x in values)

    def _keep(self, columns: list[Any]) -> None:
        """Drops rows that are empty, or that repeat the header, as in files joined end to end."""
        empty: Any = True
        repeats: Any = True
        for name, x in zip(self.header, columns, strict=True):
            empty = empty & (_equal(x, "") if isinstance(x, Labels) else np.isnan(x))
            repeats = repeats & (_equal(x, name) if isinstance(x, Labels) else False)
        self._rows, self._columns = np.flatnonzero(~(empty | repeats)), columns
        if len(self._rows) < len(empty):
            self._columns = [
                _used(x.texts, x.codes[self._rows]) if isinstance(x, Labels) else x[self._rows]
                for x in columns
            ]


def joined(first: Labels, second: Labels) -> Labels:
    """Two columns as one, such as a date and a time of day."""
    size = len(second.texts)
    distinct, codes = np.unique(first.codes.astype(int) * size + second.codes, return_inverse=True)
    pairs = (divmod(code, size) for code in distinct.tolist())
    return Labels([f"{first.texts[a]} {second.texts[b]}".strip() for a, b in pairs], codes)


def _labels(column: Any) -> Labels:
    categories = column.dtype == "category"
    codes, found = (
        (column.array.codes, column.array.categories) if categories else column.factorize()
    )
    # A name that is no longer text raises here. A missing cell has the code -1, and so the last.
    texts = [*(str.rstrip(x, "\0").strip() for x in found.tolist()), ""]
    labels = _used(texts, codes)
    distinct = {text: code for code, text in enumerate(dict.fromkeys(labels.texts))}
    if len(distinct) == len(labels.texts):
        return labels
    return Labels(list(distinct), np.array([distinct[text] for text in labels.texts])[labels.codes])


def _used(texts: list[str], codes: np.ndarray) -> Labels:
    used = np.zeros(len(texts), bool)
    used[codes] = True
    if used[-1] or not used[: used.sum()].all():
        codes = (used.cumsum() - 1)[codes]
    return Labels(list(itertools.compress(texts, used)), codes)


def _equal(labels: Labels, text: str) -> np.ndarray:
    return labels.codes == (labels.texts.index(text) if text in labels.texts else -1)
