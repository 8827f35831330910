"""Reads .npz files, whose sizes are checked before anything is unpacked."""

import math
import zipfile
import zlib

import numpy as np

from harp_jax import spilling
from harp_jax.errors import InputError
from harp_jax.files import PathLike, check_file
from harp_jax.memory import check_memory

MAX_ARRAY_BYTES = 10**12

_CHUNK_BYTES = 2**20


def load_arrays(path: PathLike, series: str | None = None) -> dict[str, np.ndarray]:
    """Reads an .npz file. Pickled entries are refused, as loading them could run code.

    Args:
        path: The file.
        series: The name, in any letter case, of an array that need not fit in memory.
    """
    check_file(path, limit=MAX_ARRAY_BYTES)
    try:
        with zipfile.ZipFile(path) as archive:
            entries = {x.filename.removesuffix(".npy"): x for x in archive.infolist()}
            sizes = {name: entry.file_size for name, entry in entries.items()}
            if (total := sum(sizes.values())) > MAX_ARRAY_BYTES:
                raise InputError(
                    f"its arrays have {total / 1e9:,.0f} GB, and the limit is "
                    f"{MAX_ARRAY_BYTES / 1e9:,.0f} GB; split it"
                )
            held = sum(size for name, size in sizes.items() if name.lower() != series)
            check_memory(held, "its arrays", "leave out those that are not needed")
            return {
                name: _read_array(archive, entry, spills=name.lower() == series)
                for name, entry in entries.items()
                if name != entry.filename
            }
    except InputError:
        raise
    except (ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"not a readable .npz file ({error}); save arrays of numbers or text with numpy.savez"
        ) from None


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, *, spills: bool) -> np.ndarray:
    formats = np.lib.format
    with archive.open(entry) as file:
        is_short = formats.read_magic(file) == (1, 0)
        read_header = formats.read_array_header_1_0 if is_short else formats.read_array_header_2_0
        shape, by_column, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError(f"{entry.filename} holds pickled objects")
        if math.prod(shape) * dtype.itemsize != entry.file_size - file.tell():
            raise ValueError(f"{entry.filename} is not as long as its shape says")
        array = (spilling.zeros if spills else np.zeros)(shape[::-1] if by_column else shape, dtype)
        data = array.reshape(-1).view(np.uint8) if array.nbytes else np.zeros(0, np.uint8)
        for start in range(0, len(data), _CHUNK_BYTES):
            part = data[start : start + _CHUNK_BYTES]
            part[:] = np.frombuffer(file.read(len(part)), np.uint8)
    return array.T if by_column else array
