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


def free_bytes() -> float:
    """What the machine has left, within `ulimit -v` and the limit of a container or Slurm job."""
    import psutil

    process = psutil.Process()
    used, free = process.memory_info(), [psutil.virtual_memory().available]
    if psutil.LINUX:
        free += [limit - (used.rss - used.shared) for limit in _group_limits()]
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free.append(limit - used.vms)
    return min(free)


def _group_limits() -> Iterator[int]:
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # No limit is written as "max".
                yield int((_GROUPS / group / "memory.max").read_text())
