"""Compare methods with the optimum over a series: a table, a CSV file and plots."""

from pathlib import Path
from typing import Any

from absl import flags

from harp_jax import options
from harp_jax.cli.shared_flags import (
    check_routing_flags,
    define_input_flags,
    define_many_flags,
    define_routing_flags,
)
from harp_jax.errors import InputError
from harp_jax.traffic.splits import LEAST_MATRICES, split_series


def define_flags(values: flags.FlagValues) -> None:
    define_input_flags(values)
    define_many_flags(values)
    flags.DEFINE_list(
        "method",
        [],
        f"One or more of {','.join(options.METHODS)}. Default: those of --checkpoint, or auto.",
        flag_values=values,
    )
    flags.DEFINE_multi_string(
        "checkpoint",
        [],
        "Workdirs of `harp train`, separated by commas. Each serves the model that it holds",
        flag_values=values,
    )
    flags.DEFINE_string(
        "routing", None, "A routing file, to score as it stands.", flag_values=values
    )
    define_routing_flags(values)
    flags.DEFINE_bool(
        "batch",
        True,
        "With --nobatch, each time is what one matrix takes on its own.",
        flag_values=values,
    )
    flags.DEFINE_enum(
        "split",
        None,
        list(split_series(0)),
        f"Default: test, or all for a --routing or under {LEAST_MATRICES} matrices.",
        flag_values=values,
    )
    flags.DEFINE_enum(
        "reference",
        "pdhg",
        options.REFERENCES,
        "What finds the optimum: to a gap of 1e-4, or exactly and slowly.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "out",
        None,
        "NAME.csv gets a row for each matrix and method, with plots beside it; or NAME.html.",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    from harp_jax.cli.inputs import input_files, read_inputs
    from harp_jax.cli.outputs import check_out, print_summary
    from harp_jax.cli.routers import build_router
    from harp_jax.evaluation import report
    from harp_jax.evaluation.comparison import evaluate_periods
    from harp_jax.router import Router

    checkpoints = [
        path
        for given in values.checkpoint
        for path in ([given] if Path(given).exists() else given.split(","))
    ]
    check_routing_flags(values, values.method)
    alone = values.routing and not (values.method or checkpoints)
    contenders = {} if alone else _contenders(values.method, checkpoints, values.objective)
    check_out(values.out, [".csv", ".html"], input_files(values, [*checkpoints, values.routing]))
    periods, lines, saved = [], [], None
    for inputs in read_inputs(values):
        saved = inputs.saved_routing(values.routing)
        split = values.split or ("test" if inputs.length >= LEAST_MATRICES and not saved else "all")
        if not (times := split_series(inputs.length)[split]):
            raise InputError(
                f"the {split} split of {inputs.length} matrices is empty; give --split=all"
            )
        periods += (own := inputs.periods(times))
        which = f"{times[0]:,} to {times[-1]:,} ({split}), {len(times):,} of {inputs.length:,}"
        lines += [*inputs.describe(own), ("Matrices", which)]
    if values.predictor:
        lines.append(("Forecasts", f"methods see {values.predictor}, and are judged on the truth"))

    def routers_for(tunnels: Any) -> dict[str, Any]:
        routers = {label: build_router(values, tunnels, *x) for label, x in contenders.items()}
        if saved is None:
            return routers
        return {"routing": Router.fixed(tunnels.network, saved, values.objective)} | routers

    comparison = evaluate_periods(
        periods,
        routers_for,
        predictor=values.predictor,
        reference=values.reference,
        batched=values.batch,
        progress=True,
    )
    if values.out is not None and Path(values.out).suffix.lower() == ".html":
        report.write_html(values.out, comparison, lines)
        lines.append(("Written to", values.out))
    elif values.out is not None:
        written = [values.out, *report.write(values.out, comparison)]
        lines.append(("Written to", ", ".join(map(str, written))))
    print_summary(lines)
    print(f"\n{report.format_table(comparison)}")
    if len(values.topologies) > 1:
        print(f"\n{report.format_cases(comparison)}")


def _contenders(
    methods: list[str], checkpoints: list[str], objective: str
) -> dict[str, tuple[str, str | None]]:
    """Each row of the table, by its label: a method and its checkpoint."""
    from harp_jax.checkpoint import load_model

    models = {path: load_model(path, objective)[0].name for path in checkpoints}
    methods = methods or list(models.values()) or ["auto"]
    # Beside a model itself, the solvers run without it, so that they compare honestly.
    spare = [path for path, model in models.items() if model not in methods]
    refines = (
        len(models) == 1 and {*methods} & {*options.REFINERS} and {*methods} <= {*options.SOLVERS}
    )
    if spare and not refines:
        raise InputError(
            f"{spare[0]}: it holds a {models[spare[0]]} model; add it to --method, or leave it out"
        )
    rows: dict[str, tuple[str, str | None]] = {}
    for method in methods:
        own = spare if method in options.REFINERS else [x for x in models if models[x] == method]
        if len(own) > 1:
            rows |= {f"{method} ({path})": (method, path) for path in own}
        else:
            rows[method] = method, own[0] if own else None
    return rows
