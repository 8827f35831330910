"""Route one matrix, print a summary, and write the routing."""

from typing import TYPE_CHECKING

from absl import flags

from harp_jax import options
from harp_jax.cli.shared_flags import define_input_flags, define_routing_flags

if TYPE_CHECKING:
    from harp_jax.routing import Routing

_BUSIEST_SHOWN = 5


def define_flags(values: flags.FlagValues) -> None:
    define_input_flags(values)
    flags.DEFINE_enum(
        "method",
        None,
        options.METHODS,
        "Default: auto, or with --checkpoint its model.",
        flag_values=values,
    )
    define_routing_flags(values)
    flags.DEFINE_string(
        "out", None, "Where to write the routing: .json, .csv or .npz.", flag_values=values
    )


def run(values: flags.FlagValues) -> None:
    from harp_jax.cli import inputs as cli
    from harp_jax.formats.routing_file import check_routing_path, write_routing

    options.check_limits(values.gap, values.max_iterations, values.time_limit)
    if values.out is not None:
        check_routing_path(values.out)
        cli.check_not_an_input(values, values.out)
    inputs = cli.read_inputs(values, values.fail)
    router = cli.build_router(values, inputs, values.method, values.checkpoint)
    matrix = inputs.traffic.matrices([inputs.snapshot])[0]
    routing = router.route(matrix, capacities=inputs.capacities)
    scaled = "" if inputs.scale == 1 else f", scaled by {inputs.scale:.6g}"
    demand = f"{routing.demands.sum():.6g} in all, from matrix {inputs.snapshot}{scaled}"
    lines = [*cli.describe(values, inputs), ("Demand", demand), *_describe(routing)]
    if values.out is not None:
        write_routing(values.out, routing, snapshot=inputs.snapshot, scale=inputs.scale)
        lines.append(("Written to", values.out))
    cli.print_summary(lines)


def _describe(routing: "Routing") -> list[tuple[str, str]]:
    number, side = ("{:.6g}", "below") if routing.objective == "mlu" else ("{:.3%}", "above")
    stopped = (
        f", stopped by its {routing.status.replace('_', ' ')}" if "limit" in routing.status else ""
    )
    paths = "its shortest paths" if routing.method == "ecmp" else "these tunnels"
    gap = "" if routing.gap is None else f": a gap of {100 * routing.gap:.2g}%"
    if routing.gap is not None and routing.gap > 0.1:
        gap = f": a gap of {routing.gap:.0%}"
    stranded = int(((routing.demands > 0) & ~routing.routable).sum())
    unrouted = (
        f"{100 * routing.unrouted:.3g}% of demand, from {stranded:,} pairs with no live tunnel"
    )
    lines = [
        ("Method", routing.method + stopped),
        (options.VALUE_NAMES[routing.objective], number.format(routing.value)),
        ("Proof", f"no routing over {paths} is {side} {number.format(routing.bound)}{gap}"),
        ("Unrouted", unrouted if stranded else "none"),
    ]
    utilization = routing.utilization
    for rank, link in enumerate((-utilization).argsort(kind="stable")[:_BUSIEST_SHOWN]):
        text = f"{100 * utilization[link]:.4g}%  {routing.network.link_name(link)}"
        lines.append(("" if rank else "Busiest links", text))
    return lines
