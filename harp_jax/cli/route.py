"""Route one matrix, print a summary, and write the routing."""

from pathlib import Path

from absl import flags

from harp_jax.cli.shared_flags import check_routing_flags, define_input_flags, define_method_flags
from harp_jax.progress import stage

# For one matrix, the model must also win back the seconds that it takes to load.
_LEAST_FOR_HEAD_START = 10_000_000


def define_flags(values: flags.FlagValues) -> None:
    define_input_flags(values)
    define_method_flags(values)
    flags.DEFINE_string(
        "previous",
        None,
        "An earlier routing file. auto then moves as little traffic as the gap allows.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "out",
        None,
        "Where to write the routing: .json, .csv or .npz, or .html for a page with a map.",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    from harp_jax.cli.inputs import input_files, read_inputs
    from harp_jax.cli.outputs import check_out, print_summary
    from harp_jax.formats.routing_file import SUFFIXES, write_routing

    check_routing_flags(values, [values.method or "auto"])
    # --previous is not among these, as a new routing may take the place of the one that it follows.
    check_out(values.out, [*SUFFIXES, ".html"], input_files(values, [values.checkpoint]))
    (inputs,) = read_inputs(values)
    previous = inputs.saved_routing(values.previous)
    moment = inputs.moment()

    # Bad input has been refused without waiting for JAX.
    from harp_jax.cli.routers import build_router
    from harp_jax.cli.summary import describe_routing, routing_tables
    from harp_jax.evaluation.insights import growth, under_ecmp
    from harp_jax.evaluation.page import View, write_page

    tunnels = moment.period.tunnels
    head_start = None if tunnels.hops.size >= _LEAST_FOR_HEAD_START else False
    router = build_router(values, tunnels, values.method, values.checkpoint, head_start=head_start)
    history = moment.history(router.memory)
    with stage("Solving"):
        routing = router.route(
            moment.matrix, capacities=moment.capacities, previous=previous, history=history
        )
        ecmp, room = under_ecmp(routing, tunnels.metric), growth(router, routing)
        lines = [*inputs.describe([moment.period]), ("Demand", moment.description)]
        lines += describe_routing(routing, ecmp, room)
    if values.out is not None:
        if Path(values.out).suffix.lower() == ".html":
            views, title = [View.of("Routing", routing)], f"Routing of {inputs.name}"
            write_page(values.out, title, lines, views, routing_tables(routing))
        else:
            notes = {
                "snapshot": inputs.snapshot,
                "scale": inputs.scale,
                "ecmp": ecmp.value,
                "growth": room,
            }
            named = {"predictor": values.predictor, "unit": inputs.unit_name}
            write_routing(values.out, routing, **notes, **{x: y for x, y in named.items() if y})
        lines.append(("Written to", values.out))
    print_summary(lines)
