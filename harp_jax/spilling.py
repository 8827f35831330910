"""Arrays that may be larger than memory. Those live in a temporary file, paged in as used."""

import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Iterable
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from harp_jax.errors import InputError
from harp_jax.memory import fits_easily


def zeros(shape: tuple[int, ...], dtype: DTypeLike = float) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if fits_easily(size):
        return np.zeros(shape, dtype)
    with _temporary_file() as file:
        _check_disk(size)
        # A mapped page that finds the disk full kills the process, so take the room now.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)
        return _mapped(file, dtype).reshape(shape)


def scaled(array: np.ndarray, factor: float | np.ndarray) -> np.ndarray:
    return np.multiply(array, factor, out=zeros(array.shape, np.result_type(array, factor)))


def concatenated(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Like `np.concatenate`, but holds few of them at once. A result in a file is in float64."""
    arrays, held, size = iter(arrays), [], 0
    for array in arrays:
        held.append(array)
        size += array.nbytes
        if len(held) > 1 and not fits_easily(size):
            break
    else:
        return held[0] if len(held) == 1 else np.concatenate(held)
    with _temporary_file() as file:
        for some in (held, arrays):
            for row in (row for array in some for row in array):
                _check_disk(8 * row.size)
                file.write(np.ascontiguousarray(row, float).data)
            held.clear()
        file.flush()
        return _mapped(file, float).reshape(-1, *array.shape[1:])


def _folder() -> str:
    """/tmp itself is often in memory."""
    is_default = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return "/var/tmp" if is_default else tempfile.gettempdir()


def _temporary_file() -> IO[bytes]:
    return tempfile.TemporaryFile(dir=_folder())


def _check_disk(size: int) -> None:
    if size > (free := shutil.disk_usage(_folder()).free):
        raise InputError(
            f"the series is too large for memory, and for the {free / 1e9:,.1f} GB that is free in "
            f"{_folder()}; set TMPDIR to a larger disk, or use fewer matrices"
        )


def _mapped(file: IO[bytes], dtype: DTypeLike) -> np.ndarray:
    return np.frombuffer(mmap.mmap(file.fileno(), 0), dtype)
