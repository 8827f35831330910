"""Reads pickles of NumPy arrays and built-in containers, and never runs their code.

NumPy's own constructors can be made to read any memory, so plain stand-ins take their place.
"""

import math
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from harp_jax.errors import InputError
from harp_jax.files import PathLike, check_file
from harp_jax.network import MAX_NODES


class _Type:
    def __init__(self, code: str, *_: Any) -> None:
        self._code, self._order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._order = state[1]

    def read(self, data: bytes | str) -> np.ndarray:
        dtype = np.dtype(self._order + self._code)
        if dtype.kind not in "fiub":
            raise InputError(f"it holds an array of type {dtype}; save plain numbers")
        # Python 2 wrote bytes as text.
        return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype)


class _Array:
    def __init__(self, *_: Any) -> None:
        self._values = np.zeros(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, shape, dtype, by_column, data = state
        self._values = _Type.read(dtype, data).reshape(shape, order="F" if by_column else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._values, dtype, copy=copy)


_ALLOWED: dict[str, Any] = {
    "numpy.dtype": _Type,
    "numpy.ndarray": _Array,
    "numpy.matrix": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: _Type.read(dtype, data).item(),
    "numpy.core.numeric._frombuffer": lambda data, dtype, shape, order: _Type.read(
        dtype, data
    ).reshape(shape, order=order),
    "_codecs.encode": lambda text, _: text,
    "collections.OrderedDict": lambda: {},
    "collections.defaultdict": lambda *_: {},
    "builtins.list": lambda: [],
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        home = module.replace("._core", ".core").replace("__builtin__", "builtins")
        allowed = _ALLOWED.get(f"{home}.{name}")
        if allowed is None:
            raise InputError(
                f"it asks for {module}.{name}, which could run code; "
                "save only NumPy arrays, lists and dictionaries"
            )
        # A pickle may set attributes of what it is given, so it gets a new function each time.
        return lambda *arguments: allowed(*arguments)


def load_pickle(path: PathLike) -> Any:
    check_file(path, growth=2)
    with Path(path).open("rb") as file:
        try:
            return _Unpickler(file, encoding="latin1").load()
        except InputError:
            raise
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise InputError(f"not a readable pickle ({error}); give the whole file") from None


def load_pickled_array(path: PathLike) -> np.ndarray:
    """An array, or lists that make one, in float64."""
    content = first = load_pickle(path)
    # Lists that hold each other many times over take a few bytes to store.
    lengths: list[int] = []
    while isinstance(first, list | tuple) and first and len(lengths) < 4:
        first, lengths = first[0], [*lengths, len(first)]
    try:
        if len(lengths) < 4 and math.prod(lengths) <= 2 * MAX_NODES**2:
            return np.array(content, float)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError("it holds no array of numbers; give a pickled NumPy array")
