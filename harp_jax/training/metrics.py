"""A run's measures at each validation, as a CSV file and for TensorBoard."""

import math
import time
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from harp_jax.files import naming, read_text, write_text

METRICS_FILE = "metrics.csv"


class Row(NamedTuple):
    """The first three measures are of the steps since the row before."""

    step: int
    loss: float  # The mean of those that were not skipped; NaN if there are none.
    gradient_norm: float
    skipped_steps: int
    validation: float  # The geometric mean of the objective's value.
    seconds: float  # Of training, over all the runs that led here.


class Metrics:
    """Rows past the step that a run resumes from are dropped, as those steps are taken again."""

    def __init__(self, folder: Path, resumed_from: int | None) -> None:
        self._folder, self._lines = folder, [",".join(Row._fields)]
        self._first_step = 0 if resumed_from is None else resumed_from + 1
        self._events: Any = None
        with naming(path := folder / METRICS_FILE):
            for line in read_text(path).splitlines() if path.exists() else []:
                if (step := line.partition(",")[0]).isdecimal() and int(step) < self._first_step:
                    self._lines.append(line)

    def add(self, row: Row) -> None:
        cells = (f"{x:.7g}" if isinstance(x, float) else str(x) for x in row)
        self._lines.append(",".join("" if cell == "nan" else cell for cell in cells))
        write_text(self._folder / METRICS_FILE, "\n".join(self._lines) + "\n")
        with naming(self._folder):
            self._add_event(row)

    def close(self) -> None:
        if self._events is not None:
            with naming(self._folder):
                self._events.close()

    def _add_event(self, row: Row) -> None:
        # SummaryWriter writes from a thread of its own, where a full disk would go unnoticed.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.proto.summary_pb2 import Summary

        if self._events is None:
            self._events = EventsWriter(
                str(self._folder.resolve() / "events"), uuid.uuid4().hex[:8]
            )
            restart = SessionLog(status=SessionLog.START)  # TensorBoard then drops later steps too.
            self._events.write_event(Event(step=self._first_step, session_log=restart))
        values = [
            Summary.Value(tag=name, simple_value=value)
            for name, value in row._asdict().items()
            if name != "step" and not math.isnan(value)
        ]
        event = Event(wall_time=time.time(), step=row.step, summary=Summary(value=values))
        self._events.write_event(event)
        self._events.flush()
