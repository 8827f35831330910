"""Compare methods with the optimum over a series: a table, a CSV file and a plot."""

from typing import Any

from absl import flags

from harp_jax import options
from harp_jax.cli.shared_flags import define_input_flags, define_many_flags, define_routing_flags
from harp_jax.errors import InputError
from harp_jax.traffic.splits import LEAST_MATRICES, split_series


def define_flags(values: flags.FlagValues) -> None:
    define_input_flags(values)
    define_many_flags(values)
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
    from harp_jax.cli.outputs import check_not_an_input, print_summary
    from harp_jax.evaluation import report
    from harp_jax.evaluation.comparison import evaluate_periods
    from harp_jax.files import check_writable

    for method in values.method:
        options.check_choice("method", method, options.METHODS)
    options.check_limits(values.gap, values.max_iterations, values.time_limit)
    if values.out is not None:
        check_writable(values.out, [".csv"])
        check_not_an_input(values.out, cli.input_files(values))
    periods, lines = [], []
    for inputs in cli.read_inputs(values):
        split = values.split or ("test" if inputs.length >= LEAST_MATRICES else "all")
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
        # Beside the model itself, the other methods run without it, so that they compare honestly.
        checkpoints = {
            method: None if "harp" in values.method and method != "harp" else values.checkpoint
            for method in values.method or [None]
        }
        routers = (cli.build_router(values, tunnels, *each) for each in checkpoints.items())
        return {router.method: router for router in routers}

    comparison = evaluate_periods(
        periods, routers_for, predictor=values.predictor, reference=values.reference, progress=True
    )
    if values.out is not None:
        lines.append(("Written to", f"{values.out} and {report.write(values.out, comparison)}"))
    print_summary(lines)
    print(f"\n{report.format_table(comparison)}")
    if len(values.topologies) > 1:
        print(f"\n{report.format_cases(comparison)}")
