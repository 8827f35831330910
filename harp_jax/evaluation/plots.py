"""Distributions of labelled numbers, as PNG files."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harp_jax.files import PathLike, replacing


def plot_cdf(
    path: PathLike, samples: Mapping[str, np.ndarray], label: str, *, log: bool = False
) -> None:
    figure = _figure(6, 4)
    axes = figure.subplots()
    lines = [axes.ecdf(values) for values in samples.values()]
    axes.ticklabel_format(useOffset=False)
    axes.set(xlabel=label, ylabel="Share of matrices", xscale="log" if log else "linear")
    axes.grid(alpha=0.3)
    axes.legend(lines, map(_plain, samples), fontsize="small")
    _save(figure, path)


def plot_boxes(
    path: PathLike, samples: Mapping[str, np.ndarray], cases: Sequence[str], label: str
) -> None:
    """A panel for each label, with a box for each case. Whiskers reach the extremes."""
    names, of_sample = list(dict.fromkeys(cases)), np.array(cases)
    figure = _figure(min(max(6, len(names) / 5), 40), 1.5 + 2 * len(samples))
    panels = figure.subplots(len(samples), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, (title, values) in zip(panels, samples.items(), strict=True):
        axes.boxplot([values[of_sample == name] for name in names], whis=(0, 100))
        axes.set(title=_plain(title))
        axes.grid(alpha=0.3, axis="y")
    panels[-1].set_xticks(range(1, len(names) + 1), map(_plain, names), rotation=90, fontsize=7)
    figure.supylabel(label)
    _save(figure, path)


def _plain(text: str) -> str:
    """Matplotlib would read what lies between two dollar signs as a formula."""
    return text.replace("$", r"\$")


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure  # Slow to import, and needed only here.

    return Figure(figsize=(width, height), dpi=150, layout="constrained")


def _save(figure: Any, path: PathLike) -> None:
    with replacing(path) as partial:
        figure.savefig(partial)
