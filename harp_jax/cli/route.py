"""Route one matrix, print a summary, and write the routing."""

from typing import TYPE_CHECKING

from absl import flags

from harp_jax import options
from harp_jax.cli.shared_flags import define_input_flags, define_routing_flags

if TYPE_CHECKING:
    from harp_jax.routing import Routing

_BUSIEST_SHOWN = 5
# For one matrix, the model must also win back the seconds that it takes to load.
_LEAST_FOR_HEAD_START = 10_000_000


def define_flags(values: flags.FlagValues) -> None:
    define_input_flags(values)
    flags.DEFINE_string(
        "method",
        None,
        f"One of {', '.join(options.METHODS)}. Default: auto, or with --checkpoint its model.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "checkpoint",
        None,
        "A workdir of `harp train`. Default: the packaged weights.",
        flag_values=values,
    )
    define_routing_flags(values)
    flags.DEFINE_string(
        "out", None, "Where to write the routing: .json, .csv or .npz.", flag_values=values
    )


def run(values: flags.FlagValues) -> None:
    from harp_jax.cli import inputs as cli
    from harp_jax.cli.outputs import check_not_an_input, print_summary
    from harp_jax.formats.routing_file import check_routing_path, write_routing
    from harp_jax.models.registry import method_names
    from harp_jax.traffic.predictors import LONGEST_MEMORY, forecast

    options.check_choice("method", values.method or "auto", method_names())
    options.check_limits(values.gap, values.max_iterations, values.time_limit)
    if values.out is not None:
        check_routing_path(values.out)
        check_not_an_input(values.out, cli.input_files(values, [values.checkpoint]))
    (inputs,) = cli.read_inputs(values)
    at, notes = inputs.snapshot, {"snapshot": inputs.snapshot, "scale": inputs.scale}
    (period,) = inputs.periods(range(at, at + 1))
    if values.predictor:
        past = period.series[max(at + 1 - LONGEST_MEMORY, 0) : at + 1]
        matrix, origin = forecast(past, values.predictor), f"forecast by {values.predictor} after"
        notes["predictor"] = values.predictor
    else:
        matrix, origin = period.series[at : at + 1][0], "from"
    head_start = None if period.tunnels.hops.size >= _LEAST_FOR_HEAD_START else False
    router = cli.build_router(
        values, period.tunnels, values.method, values.checkpoint, head_start=head_start
    )
    routed = at + bool(values.predictor)
    history = period.series[max(routed - router.memory, 0) : routed]
    routing = router.route(matrix, capacities=period.capacities[at], history=history)
    scaled = "" if inputs.scale == 1 else f", scaled by {inputs.scale:.6g}"
    demand = f"{routing.demands.sum():.6g} in all, {origin} matrix {at}{scaled}"
    lines = [*inputs.describe([period]), ("Demand", demand), *_describe(routing)]
    if values.out is not None:
        write_routing(values.out, routing, **notes)
        lines.append(("Written to", values.out))
    print_summary(lines)


def _describe(routing: "Routing") -> list[tuple[str, str]]:
    number, side = ("{:.6g}", "below") if routing.objective == "mlu" else ("{:.3%}", "above")
    stopped = (
        f", stopped by its {routing.status.replace('_', ' ')}" if "limit" in routing.status else ""
    )
    if routing.method == "auto" and routing.status == "unrefined":
        stopped = ", not refined, as a forecast's exact optimum is fragile"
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
