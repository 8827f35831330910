"""What the work is busy with: shown on standard error once it is slow, and timed."""

import collections
import contextlib
import dataclasses
import sys
import threading
import time
from collections.abc import Iterator

_DELAY = 2.0
_REDRAW_ON_TERMINAL, _REDRAW_IN_LOG = 0.25, 10.0


@dataclasses.dataclass
class Stage:
    name: str
    total: int | None = None
    done: int = 0
    note: str = ""
    began: float = dataclasses.field(default_factory=time.perf_counter)
    done_before: int = 0  # By an earlier run, and so no guide to the time that is left.


class _Display(threading.Thread):
    """Redraws by itself, as the work may be inside one long call."""

    def __init__(self, stages: list[Stage]) -> None:
        super().__init__(daemon=True)
        self._stages, self.ended = stages, threading.Event()

    def run(self) -> None:
        from tqdm import tqdm

        began, pause, line = time.perf_counter(), _DELAY, None
        while not self.ended.wait(pause):
            text = self._describe(time.perf_counter() - began)
            if sys.stderr.isatty():
                line = line or tqdm(total=1, bar_format="{desc}", leave=False, dynamic_ncols=True)
                line.set_description_str(text)
            else:
                print(text, file=sys.stderr, flush=True)
            pause = _REDRAW_IN_LOG if line is None else _REDRAW_ON_TERMINAL
        if line is not None:
            line.close()

    def _describe(self, seconds: float) -> str:
        from tqdm import tqdm

        parts, stages = [], list(self._stages)
        for each in stages:
            details = [each.note] if each.note else []
            if each.total:
                details.insert(0, f"{each.done / each.total:.0%}")
            if each.total and each.done > each.done_before:
                pace = (time.perf_counter() - each.began) / (each.done - each.done_before)
                details.insert(1, f"{tqdm.format_interval(pace * (each.total - each.done))} left")
            if details or each is stages[-1]:
                parts.append(f"{each.name} ({', '.join(details)})" if details else each.name)
        return f"[{tqdm.format_interval(seconds)}] {': '.join(parts)}"


class _Work(threading.local):
    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self.display: _Display | None = None


_work = _Work()


@contextlib.contextmanager
def stage(
    name: str, total: int | None = None, *, done: int = 0, shown: bool = False
) -> Iterator[Stage]:
    """Names some work, also as a decorator. With `shown`, so is every stage inside it."""
    current, shows = Stage(name, total, done, done_before=done), shown and _work.display is None
    _work.stages.append(current)
    if shows:
        _work.display = _Display(_work.stages)
        _work.display.start()
    try:
        yield current
    finally:
        if shows:
            end_display()
        _work.stages.pop()
        seconds = time.perf_counter() - current.began
        _work.seconds[name] += seconds
        if _work.stages:
            _work.seconds[_work.stages[-1].name] -= seconds


def report(note: str) -> None:
    """Says how the innermost stage is getting on."""
    if _work.stages:
        _work.stages[-1].note = note


def say(text: str) -> None:
    """A line that stays, above the one that is redrawn."""
    from tqdm import tqdm

    tqdm.write(text, file=sys.stderr)


def end_display() -> None:
    """Clears the terminal's line, so that results can follow."""
    display, _work.display = _work.display, None
    if display is not None:
        display.ended.set()
        display.join()


@contextlib.contextmanager
def timing() -> Iterator[dict[str, float]]:
    """Yields the seconds of each stage that ends inside, without those of the stages within it."""
    before, _work.seconds = _work.seconds, collections.defaultdict(float)
    try:
        yield _work.seconds
    finally:
        for name, seconds in _work.seconds.items():
            before[name] += seconds
        _work.seconds = before
