"""A comparison as a table, a CSV file and a plot."""

import csv
from collections.abc import Sequence

import numpy as np

from harp_jax.evaluation.comparison import Comparison
from harp_jax.files import PathLike, replacing
from harp_jax.options import VALUE_NAMES

_QUANTILES = {"median": 0.5, "p90": 0.9, "p99": 0.99, "worst": 1.0}


def format_table(comparison: Comparison) -> str:
    """Percentiles count towards the worst, which under `max_flow` is the lowest."""
    sign = 1 if comparison.objective == "mlu" else -1
    rows = [["method", *_QUANTILES, "unrouted", "ms/matrix"]]
    for scores in comparison.scores:
        ratios = sign * np.quantile(sign * scores.ratios, [*_QUANTILES.values()], method="higher")
        cells = [f"{ratio:.4f}" for ratio in ratios]
        rows.append(
            [scores.method, *cells, f"{scores.unrouted.mean():.2%}", f"{1e3 * scores.seconds:.2f}"]
        )
    return "\n".join(
        [
            f"{VALUE_NAMES[comparison.objective]} over optimal",
            *(f"{row[0]:<8}" + "".join(f"{cell:>11}" for cell in row[1:]) for row in rows),
            f"Optimum by {comparison.reference}, proven to within {comparison.tolerance:.1e}.",
        ]
    )


def write_csv(path: PathLike, comparison: Comparison, snapshots: Sequence[int]) -> None:
    with replacing(path) as partial, partial.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["snapshot", "method", "value", "optimum", "ratio", "unrouted"])
        for scores in comparison.scores:
            columns = scores.values, comparison.optima, scores.ratios, scores.unrouted
            for snapshot, *numbers in zip(snapshots, *(x.tolist() for x in columns), strict=True):
                writer.writerow([snapshot, scores.method, *numbers])


def plot_cdf(path: PathLike, comparison: Comparison) -> None:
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
