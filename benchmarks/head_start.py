"""Time to a proven 0.1% gap: `auto`, without and with short paths, beside a cold `pdhg`."""

import functools
import statistics
from collections.abc import Sequence

from absl import app, flags

import harp_jax as harp
from benchmarks import instances, measure

_DATA = flags.DEFINE_string("data", "../shared/data", "Holds NETWORK/topology.json.")
_NETWORKS = flags.DEFINE_list("networks", list(instances.TUNNELS), "Which to time.")
_CASES = flags.DEFINE_list("cases", "mlu,mlu-fitted,flow-heavy", "Objectives and traffic.")


def run_network(data: str, name: str, cases: Sequence[str]) -> None:
    network, matrix = instances.read(data, name)
    (packed,) = harp.pack([harp.find_tunnels(network, instances.TUNNELS[name], "shortest")])
    for case in cases:
        demands, capacities = instances.make_case(packed.tunnels, matrix, case)
        routes = [
            functools.partial(
                harp.Router(network, packed, method, instances.CASES[case][0], prefer=prefer).route,
                demands,
                capacities=capacities,
            )
            for method, prefer in [("pdhg", "none"), ("auto", "none"), ("auto", "short")]
        ]
        routings = [route() for route in routes]
        assert all(routing.gap <= 1e-3 for routing in routings)
        # Taking turns spreads the machine's noise over all.
        turns: list[list[float]] = []
        while sum(map(sum, turns)) < 2:
            turns.append([measure.timed(route)[1] for route in routes])
        cold, auto, short = (1e3 * statistics.median(x) for x in zip(*turns, strict=True))
        measure.print_row(
            [
                name,
                case,
                *(x.iterations for x in routings[:2]),
                cold,
                auto,
                cold / auto,
                short,
                measure.device_gigabytes(),
            ]
        )


def main(_: Sequence[str]) -> None:
    measure.print_header(
        "Network",
        "Case",
        "pdhg, iterations",
        "auto",
        "pdhg, ms",
        "auto",
        "Ratio",
        "Short paths, ms",
        "Peak so far, GB",
    )
    for name in _NETWORKS.value:
        measure.in_new_process(run_network, _DATA.value, name, _CASES.value)


if __name__ == "__main__":
    app.run(main)
