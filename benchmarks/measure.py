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


def cold_and_warm(function: Callable[[], Any], *, seconds: float = 3.0) -> tuple[float, float]:
    """The first call, and the median of as many further calls as fit in about this time."""
    cold, warm = timed(function)[1], [timed(function)[1]]
    while sum(warm) < seconds and len(warm) < 500:
        warm.append(timed(function)[1])
    return cold, statistics.median(warm)


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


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
