"""Clocks, memory and tables."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    """The result and its seconds. The function must block until its result is ready."""
    began = time.perf_counter()
    result = function()
    return result, time.perf_counter() - began


def warm(function: Callable[[], Any], *, seconds: float = 3.0) -> float:
    """The median of as many calls as fit in about this time."""
    times = [timed(function)[1]]
    while sum(times) < seconds and len(times) < 500:
        times.append(timed(function)[1])
    return statistics.median(times)


def cold_and_warm(function: Callable[[], Any], *, seconds: float = 3.0) -> tuple[float, float]:
    return timed(function)[1], warm(function, seconds=seconds)


def peak_gigabytes(usage: Any = None) -> float:
    """On the host: of this process, or of the one whose resource usage is given."""
    unit = 1 if sys.platform == "darwin" else 1024
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * unit / 1e9


def device_gigabytes() -> float:
    """The peak of an accelerator's own memory, or else of the process."""
    import jax

    stats = jax.local_devices()[0].memory_stats()
    return stats["peak_bytes_in_use"] / 1e9 if stats else peak_gigabytes()


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Keeps one case's compiled code and peak memory out of the next."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_row(cells: Iterable[Any]) -> None:
    print("| " + " | ".join(map(_cell, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print_row(names)
    print_row("---" for _ in names)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)
