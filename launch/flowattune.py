"""FlowAttune's experiment: satisfied demand and run time beside Teal, over repeated seeds."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
from absl import flags

import harp_jax as harp
from harp_jax.checkpoint import save_model
from harp_jax.cli.main import run_module
from harp_jax.datasets.history import during
from harp_jax.evaluation.comparison import Comparison, Scores
from harp_jax.evaluation.plots import plot_cdf
from harp_jax.evaluation.report import aligned, write_csv
from harp_jax.files import write_text
from launch import experiment

_ORIGINALS, _SAMPLES = 36, 8
_BEFORE = ", before ADMM"


def define_flags(values: flags.FlagValues) -> None:
    experiment.define_flags(values)
    defaults = {"objective": "max_flow", "k": 4, "tunnel_rule": "disjoint", "num_matrices": 1_036}
    for name, default in defaults.items():
        values.set_default(name, default)
    values["num_matrices"].help = "How many to make out of the first 36 of --demands."
    flags.DEFINE_list("models", ["flowattune", "teal"], "Which to train.", flag_values=values)
    flags.DEFINE_integer("seeds", 10, "Runs of each.", lower_bound=1, flag_values=values)
    flags.DEFINE_integer(
        "validation_matrices", None, "Use only so many.", lower_bound=1, flag_values=values
    )
    flags.DEFINE_integer(
        "sample_pairs",
        None,
        "Train FlowAttune on one pair in so many, which is that much faster.",
        lower_bound=1,
        flag_values=values,
    )
    flags.DEFINE_bool(
        "test", True, "With --notest it only validates, to choose settings.", flag_values=values
    )


def run(values: flags.FlagValues) -> None:
    if values.objective != "max_flow" or values.num_matrices < _ORIGINALS:
        raise harp.InputError(f"this experiment is for max_flow, on {_ORIGINALS} or more matrices")
    inputs, count = experiment.one_network(values), values.num_matrices
    given = inputs.periods(range(inputs.length))[0]
    originals = given.series[:_ORIGINALS]
    series = harp.with_mixtures(np.resize(originals, (_ORIGINALS, *originals.shape[1:])), count)
    whole, held_out = [harp.Period.whole(given.tunnels, series)], -(-count * 15 // 100)
    train, validation = range(count - 2 * held_out), range(count - 2 * held_out, count - held_out)
    judges = during(whole, validation[: values.validation_matrices])
    data = {name: during(whole, train) for name in values.models}
    if values.sample_pairs and "flowattune" in data:
        data["flowattune"] = _sampled(data["flowattune"][0], values.sample_pairs)
    models: dict[str, Path | None] = {}
    for name, periods in data.items():
        source = harp.Recorded(periods, judges)
        for seed in range(values.seed, values.seed + values.seeds):
            config = experiment.config_of(values, name)
            workdir, result = experiment.fit(values, f"{name}-{seed}", source, config, seed=seed)
            print(f"{name}, seed {seed}: validation {result.best_value:.3%}", flush=True)
            models |= {
                f"{name} #{seed}": workdir,
                f"{name}{_BEFORE} #{seed}": _without_admm(workdir),
            }
    if not values.test:
        return
    times = range(count - min(values.test_matrices or held_out, held_out), count)
    tests = {"mixtures": during(whole, times), "independent": [_independent(given, len(times))]}
    for name, periods in tests.items():
        models["packaged harp"] = None
        comparison = experiment.compare(values, periods, models, solvers=["auto"], batched=False)
        _publish(values, name, comparison)


def _sampled(period: harp.Period, parts: int) -> list[harp.Period]:
    """Attention takes means, which a sample estimates. Teal's sums would shrink with it."""
    tunnels, periods = period.tunnels, []
    order = np.random.default_rng(0).permutation(tunnels.num_pairs)
    for part in range(min(parts, _SAMPLES)):
        rows = np.sort(order[part::parts])
        own = {name: getattr(tunnels, name)[rows] for name in ("pairs", "starts", "hops")}
        sample = dataclasses.replace(tunnels, **own)
        periods.append(period._replace(tunnels=sample, capacities=period.capacities / parts))
    return periods


def _without_admm(workdir: Path) -> Path:
    config, params = harp.load_model(workdir)
    (folder := workdir / "before_admm").mkdir(exist_ok=True)
    save_model(folder, dataclasses.replace(config, admm_steps=0), params)
    return folder


def _independent(given: harp.Period, count: int) -> harp.Period:
    """Gravity traffic, which no training matrix resembles, with as much demand in all."""
    series = harp.gravity(given.tunnels.network, range(count))
    total = given.tunnels.demands(given.series[:_ORIGINALS]).sum(1).mean()
    return harp.Period.whole(given.tunnels, series * total / series.sum((1, 2)).mean())


def _publish(values: flags.FlagValues, name: str, comparison: Comparison) -> None:
    runs: dict[str, list[Scores]] = {}
    for scores in comparison.scores:
        runs.setdefault(scores.method.split(" #")[0], []).append(scores)
    pooled = [
        Scores(label, *map(np.concatenate, zip(*(x[1:5] for x in each), strict=True)))
        for label, each in runs.items()
    ]
    text = f"{name}: {_table(runs, comparison.optima.mean())}"
    path = experiment.folder(values) / name
    write_csv(path.with_suffix(".csv"), comparison)
    write_text(path.with_suffix(".txt"), text + "\n")
    satisfied = {x.method: 100 * x.values for x in pooled} | {"optimum": 100 * comparison.optima}
    plot_cdf(path.with_suffix(".cdf.png"), satisfied, "Satisfied demand, %")
    times = {x.method: 1e3 * x.durations for x in pooled}
    plot_cdf(path.with_suffix(".time.png"), times, "Milliseconds for a matrix", log=True)
    print(text, flush=True)


def _table(runs: dict[str, list[Scores]], optimum: float) -> str:
    means = {label: np.array([x.values.mean() for x in each]) for label, each in runs.items()}
    rows = [["method", "runs", "mean", "std", "least", "most", "of optimum", "ms"]]
    for label, each in means.items():
        shares = each.mean(), each.std(), each.min(), each.max(), each.mean() / optimum
        milliseconds = 1e3 * np.mean([x.seconds for x in runs[label]])
        rows.append(
            [label, str(len(each)), *(f"{100 * x:.2f}" for x in shares), f"{milliseconds:.2f}"]
        )
    lines = ["Satisfied demand, %, over the runs' means", *aligned(rows), f"Optimum: {optimum:.2%}"]
    if {"flowattune", "teal"} <= means.keys():
        ours, baseline = means["flowattune"].mean(), means["teal"].mean()
        closed = f"{(ours - baseline) / (optimum - baseline):.1%}" if optimum > baseline else "none"
        lines.append(f"Equation 5, the part of Teal's shortfall that FlowAttune makes up: {closed}")
    return "\n".join(lines)


if __name__ == "__main__":
    sys.exit(run_module(sys.modules[__name__]))
