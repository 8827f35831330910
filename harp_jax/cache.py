"""Keeps arrays that are slow to make in the user's cache folder, under a digest of their inputs.

The cache may be missing, full, spoiled or in use by another run. That only ever costs time.
"""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import platformdirs

from harp_jax.errors import InputError
from harp_jax.files import replacing
from harp_jax.npz import load_arrays

MAX_BYTES, MAX_ENTRIES = 2_000_000_000, 2_000

# With the files that a killed run left half written.
_OWN_FILES = f"*{'[0-9a-f]' * 32}.npz"
# Any change to the package, released or not, makes new entries.
_SOURCE = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
).digest()


def entry_for(*inputs: object) -> Path | None:
    """Where what is made from these arrays, or values with a full `repr`, is kept, if anywhere."""
    folder = os.environ.get("HARP_JAX_CACHE") or platformdirs.user_cache_path("harp_jax")
    if folder == "off":
        return None
    key = hashlib.sha256(_SOURCE)
    for each in inputs:
        whole = (each.dtype, each.shape, each.tobytes()) if isinstance(each, np.ndarray) else each
        key.update(repr([whole]).encode())
    return Path(folder, "entries", f"{key.hexdigest()}.npz")


def load(entry: Path | None) -> dict[str, np.ndarray] | None:
    """An .npz file has checksums, so a spoiled entry is never taken for a whole one."""
    if entry is not None:
        with contextlib.suppress(OSError, InputError):
            if _is_private(entry.parent):
                arrays = load_arrays(entry)
                with contextlib.suppress(OSError):
                    os.utime(entry)
                return arrays
    return None


def store(entry: Path | None, arrays: Mapping[str, np.ndarray]) -> None:
    if entry is None or sum(array.nbytes for array in arrays.values()) > MAX_BYTES / 2:
        return
    with contextlib.suppress(OSError, InputError):
        entry.parent.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(entry.parent):
            with replacing(entry, durable=False) as partial:
                np.savez(partial, allow_pickle=False, **arrays)
            _drop_least_recent(entry.parent)


def _is_private(folder: Path) -> bool:
    """Entries hold compiled code, so nobody else may have been able to put one there."""
    status = folder.stat()
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _drop_least_recent(folder: Path) -> None:
    entries, kept = [], 0
    for path in folder.glob(_OWN_FILES):
        with contextlib.suppress(FileNotFoundError):
            entries.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True)):
        kept += size
        if kept > MAX_BYTES or count >= MAX_ENTRIES:
            path.unlink(missing_ok=True)
