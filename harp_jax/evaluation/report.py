"""A comparison as a table, a CSV file with plots, or a page."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harp_jax.errors import printable
from harp_jax.evaluation.comparison import Comparison, Scores
from harp_jax.evaluation.page import Chart, Table, View, write_page
from harp_jax.evaluation.plots import plot_boxes, plot_cdf
from harp_jax.files import PathLike, replacing
from harp_jax.formats.spreadsheet import as_text
from harp_jax.options import VALUE_NAMES
from harp_jax.progress import stage

_COLUMNS = ("snapshot", "method", "value", "optimum", "ratio", "unrouted", "case", "seconds")
_QUANTILES = {"median": 0.5, "p90": 0.9, "p99": 0.99, "worst": 1.0}


def format_table(comparison: Comparison) -> str:
    rows = [["method", *_QUANTILES, "unrouted", "ms/matrix"]]
    for scores in comparison.scores:
        cells = [f"{x:.4f}" for x in _quantiles(comparison, scores.ratios, [*_QUANTILES.values()])]
        rows.append(
            [scores.method, *cells, f"{scores.unrouted.mean():.2%}", f"{1e3 * scores.seconds:.2f}"]
        )
    return "\n".join(
        [
            f"{VALUE_NAMES[comparison.objective]} over optimal",
            *aligned(rows),
            f"Optimum by {comparison.reference}, proven to within {comparison.tolerance:.1e}.",
        ]
    )


def format_cases(comparison: Comparison) -> str:
    """The median and the worst of each network or failure."""
    cases, rows = np.array(comparison.cases), [["case", "median", "worst", "unrouted"]]
    for scores in comparison.scores:
        for case in dict.fromkeys(comparison.cases):
            cells = [
                f"{x:.4f}" for x in _quantiles(comparison, scores.ratios[cases == case], [0.5, 1])
            ]
            unrouted = f"{scores.unrouted[cases == case].mean():.2%}"
            rows.append([f"{scores.method}: {case}", *cells, unrouted])
    return "\n".join(aligned(rows))


def _quantiles(comparison: Comparison, ratios: np.ndarray, shares: list[float]) -> list[float]:
    """They count towards the worst, which under `max_flow` is the lowest."""
    sign = 1 if comparison.objective == "mlu" else -1
    return (sign * np.quantile(sign * ratios, shares, method="higher")).tolist()


def aligned(rows: list[list[str]], width: int = 11) -> list[str]:
    first = max(8, *(len(row[0]) for row in rows))
    lines = (f"{row[0]:<{first}}" + "".join(f"{x:>{width}}" for x in row[1:]) for row in rows)
    return [printable(line.rstrip()) for line in lines]


def write_html(
    path: PathLike, comparison: Comparison, summary: Sequence[tuple[str, str]] = ()
) -> None:
    """A page whose map shows each method on its worst matrix."""
    scores, label = comparison.scores, f"{VALUE_NAMES[comparison.objective]} over optimal"
    views = [View.of(f"{x.method}, on its worst matrix", x.worst) for x in scores if x.worst]
    columns = {"Method": "text"} | dict.fromkeys(_QUANTILES, "ratio") | {"Unrouted": "percent"}
    overall = [
        [
            x.method,
            *_quantiles(comparison, x.ratios, [*_QUANTILES.values()]),
            x.unrouted.mean(),
            1e3 * x.seconds,
        ]
        for x in scores
    ]
    each = {"Case": "text", "Snapshot": "number", "Optimum": "percent"}
    each |= {x.method: "percent" for x in scores}
    each |= {f"{x.method}, unrouted": "percent" for x in scores if x.unrouted.any()}
    numbers = [
        comparison.optima,
        *(x.values for x in scores),
        *(x.unrouted for x in scores if x.unrouted.any()),
    ]
    matrices = list(
        zip(comparison.cases, comparison.snapshots, *(x.tolist() for x in numbers), strict=True)
    )
    tables = [
        Table(label, columns | {"ms for a matrix": "ratio"}, overall, list(range(len(views)))),
        Table(f"{VALUE_NAMES[comparison.objective]} of each matrix", each, matrices),
    ]
    charts = [
        Chart(label, {x.method + _unrouted_note(x): x.ratios for x in scores}),
        Chart(
            VALUE_NAMES[comparison.objective],
            {x.method + _unrouted_note(x): x.values for x in scores},
        ),
    ]
    write_page(
        path, f"Evaluation of {', '.join(x.method for x in scores)}", summary, views, tables, charts
    )


@stage("Writing")
def write(path: PathLike, comparison: Comparison) -> list[Path]:
    """Writes NAME.csv and, beside it, the plots whose paths it returns."""
    write_csv(path, comparison)
    plots = [Path(path).with_suffix(f".{kind}.png") for kind in ("cdf", "time", "cases")]
    ratios = {x.method + _unrouted_note(x): x.ratios for x in comparison.scores}
    label = f"{VALUE_NAMES[comparison.objective]} over optimal"
    plot_cdf(plots[0], ratios, label)
    times = {x.method: 1e3 * x.durations for x in comparison.scores}
    plot_cdf(plots[1], times, "Milliseconds for a matrix", log=True)
    if len(set(comparison.cases)) == 1:
        return plots[:2]
    plot_boxes(plots[2], ratios, comparison.cases, label)
    return plots


def _unrouted_note(scores: Scores) -> str:
    return f" ({scores.unrouted.mean():.2%} unrouted)" if scores.unrouted.any() else ""


def write_csv(path: PathLike, comparison: Comparison) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        cases = [as_text(case) for case in comparison.cases]
        for x in comparison.scores:
            numbers = (y.tolist() for y in (x.values, comparison.optima, x.ratios, x.unrouted))
            methods, seconds = [as_text(x.method)] * len(cases), x.durations.tolist()
            writer.writerows(
                zip(comparison.snapshots, methods, *numbers, cases, seconds, strict=True)
            )
