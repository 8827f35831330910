"""Rank what each failure would do to the network."""

from absl import flags

from harp_jax.cli.shared_flags import check_routing_flags, define_input_flags, define_method_flags
from harp_jax.errors import InputError
from harp_jax.progress import stage


def define_flags(values: flags.FlagValues) -> None:
    define_input_flags(values)
    define_method_flags(values)
    flags.DEFINE_string(
        "routing",
        None,
        "The routing file that runs now. Default: what `harp route` gives.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "risk_groups",
        None,
        "Links and nodes that fail together: a CSV file of group, source and target, or JSON.",
        flag_values=values,
    )
    flags.DEFINE_bool("link_pairs", False, "Also fail every two links.", flag_values=values)
    flags.DEFINE_integer("top", 20, "How many to print.", lower_bound=0, flag_values=values)
    flags.DEFINE_string(
        "out", None, "Where to write them all: .csv, .json or .html.", flag_values=values
    )


def run(values: flags.FlagValues) -> None:
    from harp_jax.cli.inputs import input_files, read_inputs
    from harp_jax.cli.outputs import check_out, print_summary
    from harp_jax.cli.routers import build_router
    from harp_jax.cli.summary import describe_sweep
    from harp_jax.evaluation import sweep_report
    from harp_jax.evaluation.sweep import sweep_failures
    from harp_jax.failures import link_pairs, single_failures
    from harp_jax.formats.risk_groups import read_risk_groups
    from harp_jax.router import Router

    check_routing_flags(values, [values.method or "auto"])
    others = [values.checkpoint, values.routing, values.risk_groups]
    check_out(values.out, sweep_report.SUFFIXES, input_files(values, others))
    (inputs,) = read_inputs(values)
    network = inputs.network
    failures = single_failures(network)
    failures += read_risk_groups(values.risk_groups, network) if values.risk_groups else []
    failures += link_pairs(network) if values.link_pairs else []
    saved = inputs.saved_routing(values.routing)
    moment = inputs.moment()
    router = build_router(
        values, moment.period.tunnels, values.method, values.checkpoint, head_start=False
    )
    if router.memory:
        raise InputError("this model routes from earlier matrices; choose another method")
    now = router if saved is None else Router.fixed(network, saved, values.objective)
    with stage("Solving"):
        routing = now.route(moment.matrix, capacities=moment.capacities)
    # Shorter paths would change no value beyond the gap.
    quick = {"head_start": False} | ({} if values.slots else {"prefer": "none"})
    intact = inputs.intact_tunnels()
    again = build_router(
        values,
        router.packed if router.tunnels is intact else intact,
        values.method,
        values.checkpoint,
        **quick,
    )
    rule = None if values.tunnels else values.tunnel_rule
    outcomes = sweep_failures(again, routing, failures, rule=rule, progress=True)
    lines = [*inputs.describe([moment.period]), ("Demand", moment.description)]
    lines += describe_sweep(routing, outcomes)
    if values.out is not None:
        sweep_report.write_sweep(values.out, routing, outcomes, f"Failures of {inputs.name}", lines)
        lines.append(("Written to", values.out))
    print_summary(lines)
    print(f"\n{sweep_report.format_sweep(outcomes[: values.top], values.objective)}")
    if len(outcomes) > values.top:
        print(f"The worst {values.top:,} of {len(outcomes):,}. --top shows more, and --out all.")
