"""A sweep of failures as text, CSV, JSON or a page."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harp_jax.evaluation.page import Table, View, write_page
from harp_jax.evaluation.report import aligned
from harp_jax.evaluation.sweep import Outcome
from harp_jax.files import PathLike, replacing
from harp_jax.formats.spreadsheet import as_text, csv_writer
from harp_jax.routing import Routing

FORMAT = 1
SUFFIXES = (".csv", ".json", ".html")

_FIELDS = "failure kind value_after unrouted_after value unrouted status new_tunnels".split()  # noqa: SIM905


def format_sweep(outcomes: Sequence[Outcome], objective: str) -> str:
    name, spec = ("MLU", ".4g") if objective == "mlu" else ("satisfied", ".2%")
    rows = [["", "right after", "", "routed again", ""], ["failure", *[name, "unrouted"] * 2]]
    for x in outcomes:
        cells = ((f"{y.value:{spec}}", f"{100 * y.unrouted:.3g}%") for y in (x.after, x.rerouted))
        rows.append([f"{x.failure.kind} {x.failure.name}", *(cell for y in cells for cell in y)])
    return "\n".join(aligned(rows, width=14))


def write_sweep(
    path: PathLike,
    routing: Routing,
    outcomes: Sequence[Outcome],
    title: str = "Failures",
    summary: Sequence[tuple[str, str]] = (),
) -> None:
    """`routing` is the one before any failure. Only a page shows the title and summary."""
    rows = [[*x.failure[:2], *x.after, *x.rerouted, x.status, x.new_tunnels] for x in outcomes]
    if (suffix := Path(path).suffix.lower()) == ".html":
        write_page(path, title, summary, *_page(routing, outcomes, rows))
        return
    with replacing(path) as partial:
        if suffix == ".csv":
            with csv_writer(partial, [*_FIELDS, "format"]) as writer:
                writer.writerows([as_text(str(name)), *rest, FORMAT] for name, *rest in rows)
            return
        document = {
            "format": FORMAT,
            "objective": routing.objective,
            "value": routing.value,
            "unrouted": routing.unrouted,
            "capacities_assumed": routing.network.capacities_assumed,
            "failures": [dict(zip(_FIELDS, row, strict=True)) for row in rows],
        }
        partial.write_text(json.dumps(document, ensure_ascii=False, indent=1), encoding="utf-8")


def _page(
    routing: Routing, outcomes: Sequence[Outcome], rows: list[list[Any]]
) -> tuple[list[View], list[Table]]:
    views, shown = [View.of("No failure", routing)], []
    for x in outcomes:
        shown.append(None if x.utilization is None else len(views))
        if x.utilization is not None:
            capacities = x.failure.strike(routing.capacities)
            for state, levels in zip(("right after", "routed again"), x.utilization, strict=True):
                views.append(
                    View(f"{x.failure.name}, {state}", routing.network, capacities, levels)
                )
    name = "MLU" if routing.objective == "mlu" else "Satisfied"
    states = [f"{x}, {y}" for y in ("right after", "routed again") for x in (name, "Unrouted")]
    columns = {"Failure": "text", "Kind": "text"} | dict.fromkeys(states, "percent")
    cells = [[*row[:6], "yes" if row[7] else ""] for row in rows]
    title = "Failures, worst first. Click one to see it on the map"
    return views, [Table(title, columns | {"New tunnels": "text"}, cells, shown)]
