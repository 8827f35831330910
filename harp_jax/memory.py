"""Refuses work that cannot fit in memory, before any of it is allocated."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from harp_jax.errors import InputError

_NOT_WORTH_ASKING = 100e6
_GROUPS = Path("/sys/fs/cgroup")


def check_memory(needed: float, what: str, remedy: str, free: float | None = None) -> None:
    """Against so many free bytes, by default this machine's."""
    if needed <= _NOT_WORTH_ASKING:
        return
    free = free_bytes() if free is None else free
    if needed > free:
        raise InputError(
            f"{what} would take about {needed / 1e9:,.1f} GB of memory, "
            f"and {max(free, 0) / 1e9:,.1f} GB is free; {remedy}"
        )


def fits_easily(size: float) -> bool:
    """Whether so many bytes leave room for the work that is to be done on them."""
    return size <= _NOT_WORTH_ASKING or size <= free_bytes() / 4


def free_bytes() -> float:
    """What the machine has left, within `ulimit` and the limit of a container or Slurm job."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    free = [psutil.virtual_memory().available + psutil.swap_memory().free]
    if psutil.LINUX:
        free += [limit - (used.rss - used.shared) for limit in _group_limits()]
        for kind, taken in [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)]:
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free.append(limit - taken)
    return min(free)


def _group_limits() -> Iterator[int]:
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # No limit is written as "max".
                yield int((_GROUPS / group / "memory.max").read_text())
