"""A comparison as a table, a CSV file and plots."""

import csv
from pathlib import Path

import numpy as np

from harp_jax.evaluation.comparison import Comparison, Scores
from harp_jax.evaluation.plots import plot_boxes, plot_cdf
from harp_jax.files import PathLike, replacing
from harp_jax.formats.routing_file import as_text
from harp_jax.options import VALUE_NAMES

_COLUMNS = ("snapshot", "method", "value", "optimum", "ratio", "unrouted", "case", "seconds")
_QUANTILES = {"median": 0.5, "p90": 0.9, "p99": 0.99, "worst": 1.0}


def format_table(comparison: Comparison) -> str:
    rows = [["method", *_QUANTILES, "unrouted", "ms/matrix"]]
    for scores in comparison.scores:
        cells = _quantiles(comparison, scores.ratios, [*_QUANTILES.values()])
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
            cells = _quantiles(comparison, scores.ratios[cases == case], [0.5, 1])
            unrouted = f"{scores.unrouted[cases == case].mean():.2%}"
            rows.append([f"{scores.method}: {case}", *cells, unrouted])
    return "\n".join(aligned(rows))


def _quantiles(comparison: Comparison, ratios: np.ndarray, shares: list[float]) -> list[str]:
    """They count towards the worst, which under `max_flow` is the lowest."""
    sign = 1 if comparison.objective == "mlu" else -1
    return [f"{x:.4f}" for x in sign * np.quantile(sign * ratios, shares, method="higher")]


def aligned(rows: list[list[str]]) -> list[str]:
    width = max(8, *(len(row[0]) for row in rows))
    return [f"{row[0]:<{width}}" + "".join(f"{cell:>11}" for cell in row[1:]) for row in rows]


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
