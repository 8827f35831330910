"""Compare methods with the optimum over a series: a table, a CSV file and a plot."""

from pathlib import Path

from absl import flags

from harp_jax import options
from harp_jax.cli.shared_flags import define_input_flags, define_routing_flags
from harp_jax.errors import InputError
from harp_jax.traffic.splits import LEAST_MATRICES, split_series


def define_flags(values: flags.FlagValues) -> None:
    define_input_flags(values)
    flags.DEFINE_list(
        "method",
        [],
        f"One or more of {','.join(options.METHODS)}. Default: as for `harp route`.",
        flag_values=values,
    )
    define_routing_flags(values)
    flags.DEFINE_enum(
        "split",
        None,
        list(split_series(0)),
        f"Which part of the series. Default: test, or all of under {LEAST_MATRICES} matrices.",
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
        "NAME.csv gets a row for each matrix and method, and NAME.cdf.png the plot.",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    from harp_jax.cli import inputs as cli
    from harp_jax.evaluation import report
    from harp_jax.evaluation.comparison import evaluate
    from harp_jax.files import check_writable

    for method in values.method:
        options.check_choice("method", method, options.METHODS)
    options.check_limits(values.gap, values.max_iterations, values.time_limit)
    if values.out is not None:
        check_writable(values.out, [".csv"])
        cli.check_not_an_input(values, values.out)
    inputs = cli.read_inputs(values, values.fail)
    length = inputs.traffic.length
    split = values.split or ("test" if length >= LEAST_MATRICES else "all")
    snapshots = split_series(length)[split]
    if not snapshots:
        raise InputError(f"the {split} split of {length} matrices is empty; give --split=all")
    # Beside the model itself, the other methods run without it, so that they compare honestly.
    routers = [
        cli.build_router(
            values,
            inputs,
            method,
            None if "harp" in values.method and method != "harp" else values.checkpoint,
        )
        for method in values.method or [None]
    ]
    comparison = evaluate(
        routers,
        inputs.traffic.matrices(snapshots),
        capacities=inputs.capacities,
        reference=values.reference,
        progress=True,
    )
    lines = cli.describe(values, inputs)
    lines.append(
        (
            "Matrices",
            f"{snapshots[0]:,} to {snapshots[-1]:,} ({split}), {len(snapshots):,} of {length:,}",
        )
    )
    if values.out is not None:
        plot = Path(values.out).with_suffix(".cdf.png")
        report.write_csv(values.out, comparison, snapshots)
        report.plot_cdf(plot, comparison)
        lines.append(("Written to", f"{values.out} and {plot}"))
    cli.print_summary(lines)
    print(f"\n{report.format_table(comparison)}")
