"""Flags that several commands have."""

from collections.abc import Sequence

from absl import flags

from harp_jax import options
from harp_jax.errors import InputError


def define_network_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "topology",
        None,
        "A file (CSV, JSON, GML, GraphML, SNDlib and more), or a name such as sndlib/germany50.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "default_capacity",
        None,
        "The capacity of links that state none: in the topology's unit, or such as 10G.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "capacity_unit", None, "Such as Gbps, for a topology that states none.", flag_values=values
    )


def define_many_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_list(
        "topologies",
        [],
        "Several in place of --topology. Give --demands once for all, or likewise one for each.",
        flag_values=values,
    )


def define_input_flags(values: flags.FlagValues) -> None:
    define_network_flags(values)
    flags.DEFINE_string(
        "demands",
        None,
        "A file, a folder or glob of them, gravity or ones. Default: the topology's own.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "demand_unit", None, "Such as Mbps, for demands that state none.", flag_values=values
    )
    flags.DEFINE_integer(
        "num_matrices", 256, "The length of a gravity series.", lower_bound=1, flag_values=values
    )
    flags.DEFINE_integer(
        "seed", 0, "Seeds gravity traffic and training.", lower_bound=0, flag_values=values
    )
    flags.DEFINE_integer(
        "snapshot", -1, "Which matrix of a series, from 0; -1 is the last.", flag_values=values
    )
    flags.DEFINE_float("scale", None, "Multiplies the demands.", flag_values=values)
    flags.DEFINE_float(
        "load",
        None,
        "Scales the demands to this optimal MLU, on the intact network at --snapshot.",
        flag_values=values,
    )
    flags.DEFINE_enum(
        "predictor",
        None,
        options.PREDICTORS,
        "Route each interval from a forecast; `harp route` routes the one after --snapshot.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "k", 8, "Tunnels per pair.", lower_bound=1, upper_bound=options.MAX_K, flag_values=values
    )
    flags.DEFINE_enum(
        "tunnel_rule", "resilient", options.TUNNEL_RULES, "How to choose them.", flag_values=values
    )
    flags.DEFINE_string(
        "tunnel_metric",
        "hops",
        "What measures a path: hops, or a link attribute.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "tunnels", None, "Your own tunnels: a JSON list of node paths.", flag_values=values
    )
    flags.DEFINE_enum(
        "objective",
        "mlu",
        options.OBJECTIVES,
        "Minimise the busiest link's utilization, or fit as much demand as possible.",
        flag_values=values,
    )


def define_method_flags(values: flags.FlagValues) -> None:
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


def define_routing_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_integer(
        "slots", None, "Give each pair integer weights that sum to this.", flag_values=values
    )
    flags.DEFINE_float(
        "gap",
        1e-3,
        "The proven distance from the optimum at which auto and pdhg stop.",
        flag_values=values,
    )
    flags.DEFINE_enum(
        "prefer",
        "short",
        options.PREFERENCES,
        "How auto chooses among routings within the gap.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "max_iterations",
        options.MAX_ITERATIONS,
        "Where auto and pdhg settle for their best answer so far.",
        flag_values=values,
    )
    flags.DEFINE_float(
        "time_limit", None, "Likewise, in seconds for each matrix.", flag_values=values
    )
    flags.DEFINE_bool(
        "shard",
        None,
        "Share each matrix's pairs out among this machine's devices. Default: if one is too small.",
        flag_values=values,
    )
    flags.DEFINE_multi_string(
        "fail",
        [],
        "A:B takes a link down both ways, A:B=0.5 leaves half of it, A takes a node down",
        flag_values=values,
    )


def check_routing_flags(values: flags.FlagValues, methods: Sequence[str]) -> None:
    for method in {*methods} - {*options.METHODS}:
        from harp_jax.models.registry import method_names

        options.check_choice("method", method, method_names())
    options.check_limits(values.gap, values.max_iterations, values.time_limit, values.slots)
    if values.slots and set(methods) == {"ecmp"}:
        raise InputError("ecmp splits equally, and takes no weights; leave --slots out")
