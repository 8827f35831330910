"""Opens files so that errors name them, and writes them whole or not at all."""

import contextlib
import errno
import hashlib
import json
import os
import stat
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from harp_jax.errors import InputError
from harp_jax.memory import check_memory
from harp_jax.progress import stage

PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 50 * 10**9

_unfinished: set[Path] = set()


@contextlib.contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Puts the file's name before any complaint about it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except RecursionError:  # Each parser's own limit is some hundreds, or thousands.
        raise InputError(
            f"{path}: it is nested over 100 levels deep; check that it is the right file"
        ) from None
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some space, or write elsewhere" if is_full else "check the path"
        raise InputError(f"{path}: {error.strerror or error}; {remedy}") from None


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 10].decode(errors="replace")
        raise InputError(f"its encoding is not UTF-8, near {near!r}; save it as UTF-8") from None


def check_file(path: PathLike, growth: float = 0, limit: int = MAX_FILE_BYTES) -> None:
    """Refuses a file past the limit, or too large for memory once it has grown so many times."""
    status = Path(path).stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError("this is a folder, pipe or device; give a file")
    if status.st_size > limit:
        raise InputError(
            f"it has {status.st_size / 1e6:,.0f} MB, and the limit is {limit / 1e6:,.0f} MB; "
            "check that it is the right file"
        )
    check_memory(growth * status.st_size, "reading it", "split it, or use an .npz file")


def read_bytes(path: PathLike, growth: float) -> bytes:
    check_file(path, growth)
    return Path(path).read_bytes()


def read_text(path: PathLike) -> str:
    check_file(path, growth=4)
    with decoding():
        return Path(path).read_text("utf-8-sig")


def load_xml(path: PathLike) -> ElementTree.Element:
    data = read_bytes(path, growth=6)
    try:
        return ElementTree.fromstring(data)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"not valid XML ({error}); give a complete file") from None


def load_json(path: PathLike, compact: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Each object is replaced by what `compact` makes of it."""
    data = read_bytes(path, growth=4 if compact else 8)
    try:
        return json.loads(data, object_hook=compact)
    except ValueError as error:
        raise InputError(f"not valid JSON ({error}); give a complete JSON file") from None


def check_writable(path: PathLike, suffixes: Collection[str]) -> None:
    """Finds the mistakes in an output's name that need not wait for the work to be done."""
    if Path(path).suffix.lower() not in suffixes:
        raise InputError(f"{path}: unknown kind of file; end its name in {', '.join(suffixes)}")
    if Path(path).is_dir() or not Path(path).parent.is_dir():
        raise InputError(f"{path}: cannot be written; name a file in a folder that exists")


@contextlib.contextmanager
def replacing(path: PathLike, *, durable: bool = True) -> Iterator[Path]:
    """Yields a new path, which takes the place of `path` once it has been written in full.

    A `durable` file is on the disk by then, so that a power cut cannot leave it empty.
    """
    target = Path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    _unfinished.add(partial)
    with stage("Writing"), naming(path):
        try:
            yield partial
            if durable:
                with partial.open("r+b") as file:
                    os.fsync(file.fileno())
            if target.exists():
                partial.chmod(target.stat().st_mode)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
            _unfinished.discard(partial)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def remove_unfinished() -> None:
    """For a process that is about to exit in the middle of its work."""
    for partial in list(_unfinished):
        partial.unlink(missing_ok=True)


def digest(arrays: Iterable[np.ndarray]) -> str:
    """Tells whether arrays are those that a stored file was made from."""
    result = hashlib.sha256()
    for array in arrays:
        result.update(np.ascontiguousarray(array).data)
    return result.hexdigest()
