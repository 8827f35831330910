"""Write synthetic traffic, or a history of a changing topology."""

from absl import flags

from harp_jax import options
from harp_jax.cli.shared_flags import define_network_flags
from harp_jax.errors import InputError


def define_flags(values: flags.FlagValues) -> None:
    define_network_flags(values)
    flags.DEFINE_enum(
        "traffic", "gravity", options.TRAFFIC_KINDS, "Each has a daily cycle.", flag_values=values
    )
    flags.DEFINE_integer("num_matrices", 672, "How many.", lower_bound=1, flag_values=values)
    flags.DEFINE_float("interval", 15, "Minutes from one to the next.", flag_values=values)
    flags.DEFINE_integer("seed", 0, "Determines the result.", lower_bound=0, flag_values=values)
    flags.DEFINE_bool(
        "changing",
        False,
        "Let nodes, links and capacities change too. The file then serves as a --topology.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "clusters",
        None,
        "With --changing: runs of matrices with the same nodes and links. Default: up to 78.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "nodes", 40, "With --changing and no --topology: a random WAN's size.", flag_values=values
    )
    flags.DEFINE_string("out", None, "The .npz file to write.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    from harp_jax.cli.outputs import check_out, describe_network, print_summary
    from harp_jax.datasets.changing import changing_wan, random_backbone
    from harp_jax.formats.history import write_demands, write_history
    from harp_jax.formats.topology import read_network
    from harp_jax.traffic.daily import daily_series

    if values.out is None:
        raise InputError("nowhere to write; give --out a name that ends in .npz")
    check_out(values.out, [".npz"], [values.topology])
    if not values.changing and (values.topology is None or values.clusters is not None):
        raise InputError("give --topology for traffic alone, or --changing for a changing WAN")
    if values.topology is None:
        network = random_backbone(values.nodes, seed=values.seed)
    elif values["nodes"].present:
        raise InputError("--topology and --nodes both say which network; give one of them")
    else:
        network = read_network(
            values.topology, default_capacity=values.default_capacity, unit=values.capacity_unit
        )
    count, settings = values.num_matrices, {"interval": values.interval, "seed": values.seed}
    lines = describe_network(values.topology or "random", network, values.default_capacity)
    lines.append(("Traffic", f"{count:,} {values.traffic} matrices, {values.interval:g} min apart"))
    if values.changing:
        history = changing_wan(
            network, count, clusters=values.clusters, kind=values.traffic, **settings
        )
        write_history(values.out, history)
        up = (history.capacities > 0).sum(1)
        changes = (
            f"{history.clusters[-1] + 1:,} clusters, with {up.min():,} to {up.max():,} links up"
        )
        lines += [("Changes", changes), ("Use with", f"--topology={values.out}")]
    else:
        write_demands(values.out, network, daily_series(network, values.traffic, count, **settings))
        lines.append(("Use with", f"--topology={values.topology} --demands={values.out}"))
    print_summary(lines)
