"""A comparison as a table, a CSV file and a plot."""

import csv
from pathlib import Path

import numpy as np

from harp_jax.evaluation.comparison import Comparison
from harp_jax.files import PathLike, replacing
from harp_jax.formats.routing_file import as_text
from harp_jax.options import VALUE_NAMES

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
            *_aligned(rows),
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
    return "\n".join(_aligned(rows))


def _quantiles(comparison: Comparison, ratios: np.ndarray, shares: list[float]) -> list[str]:
    """They count towards the worst, which under `max_flow` is the lowest."""
    sign = 1 if comparison.objective == "mlu" else -1
    return [f"{x:.4f}" for x in sign * np.quantile(sign * ratios, shares, method="higher")]


def _aligned(rows: list[list[str]]) -> list[str]:
    width = max(8, *(len(row[0]) for row in rows))
    return [f"{row[0]:<{width}}" + "".join(f"{cell:>11}" for cell in row[1:]) for row in rows]


def write(path: PathLike, comparison: Comparison) -> Path:
    """Writes NAME.csv and, beside it, NAME.cdf.png, whose path it returns."""
    plot = Path(path).with_suffix(".cdf.png")
    _write_csv(path, comparison)
    _plot_cdf(plot, comparison)
    return plot


def _write_csv(path: PathLike, comparison: Comparison) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["snapshot", "method", "value", "optimum", "ratio", "unrouted", "case"])
        for scores in comparison.scores:
            numbers = np.stack(
                [scores.values, comparison.optima, scores.ratios, scores.unrouted], 1
            )
            rows = zip(comparison.snapshots, numbers.tolist(), comparison.cases, strict=True)
            writer.writerows([time, scores.method, *x, as_text(case)] for time, x, case in rows)


def _plot_cdf(path: PathLike, comparison: Comparison) -> None:
    from matplotlib.figure import Figure  # Slow to import, and needed only here.

    figure = Figure(figsize=(6, 4), dpi=150, layout="constrained")
    axes = figure.subplots()
    for scores in comparison.scores:
        unrouted = f" ({scores.unrouted.mean():.2%} unrouted)" if scores.unrouted.any() else ""
        axes.ecdf(scores.ratios, label=scores.method + unrouted)
    axes.set(xlabel=f"{VALUE_NAMES[comparison.objective]} over optimal", ylabel="Share of matrices")
    axes.ticklabel_format(useOffset=False)
    axes.grid(alpha=0.3)
    axes.legend()
    with replacing(path) as partial:
        figure.savefig(partial)
