"""An engineer's jobs: a failure sweep, integer weights, staying near a routing, and a large CSV."""

import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags

import harp_jax as harp
from benchmarks import instances, lp_peers, measure, solvers
from harp_jax.plans import onto_tunnels
from harp_jax.solvers.lp import build_program, least_moved

_JOBS = flags.DEFINE_list("jobs", "sweep,slots,previous,csv", "Which to run.")
_SAMPLE = flags.DEFINE_integer("sample", 3, "The failures that HiGHS is timed on.")
_MATRICES = 200


def sweep(data: str) -> None:
    network, matrix = instances.read(data, "uscarrier")
    links = [x for x in harp.single_failures(network) if x.kind == "link"]
    sample = np.random.default_rng(0).choice(len(links), _SAMPLE.value, replace=False)
    measure.print_header(
        "K", "Rule", "First, s", "Again, s", "HiGHS on each, s", "Ratio", "Most apart"
    )
    for k, rule in [(8, "resilient"), (4, "shortest")]:
        tunnels = harp.find_tunnels(network, k, rule)
        router = harp.Router(network, tunnels, prefer="none", head_start=False)
        routing = router.route(matrix)
        (outcomes, cold), (_, warm) = (
            measure.timed(lambda: harp.sweep_failures(router, routing, links, rule=rule))
            for _ in range(2)
        )
        ours, seconds, apart = {x.failure.name: x.rerouted.value for x in outcomes}, [], []
        for failure in (links[index] for index in sample):
            capacities = failure.strike(network.capacities)
            renewed = harp.reconnected(tunnels, capacities, rule)
            program = build_program(renewed, harp.MLU, capacities, renewed.demands(matrix))
            solve = lp_peers.PEERS["HiGHS IPM"](solvers.standard_form(program, "mlu"))
            seconds.append(measure.timed(lambda: solve(1e-3))[1])
            splits = np.zeros(renewed.hops.shape)
            splits[program.chosen] = solve(1e-7)[0][:-1]
            exact = harp.Router.fixed(network, harp.Plan(renewed, splits))
            apart.append(
                abs(ours[failure.name] / exact.route(matrix, capacities=capacities).value - 1)
            )
        theirs = len(links) * statistics.mean(seconds)
        measure.print_row([k, rule, cold, warm, theirs, theirs / warm, max(apart)])


def measured(data: str, name: str) -> tuple[harp.Tunnels, np.ndarray, np.ndarray]:
    """Tunnels, evenly spaced matrices of the test split, and the one before each."""
    network = harp.read_network(Path(data, name, "topology.json"))
    series = harp.read_demands(Path(data, name, "demands.npz"), network)
    times = np.linspace(len(series) * 7 // 8, len(series) - 1, _MATRICES, dtype=int)
    return harp.find_tunnels(network), series[times], series[times - 1]


def slots(data: str) -> None:
    measure.print_header(
        "Network", "Slots", "Median", "p90", "Worst", "Plain rounding's median", "ms"
    )
    for name in ("geant", "abilene"):
        tunnels, series, _ = measured(data, name)
        network = tunnels.network
        optima = harp.Router(network, tunnels, "pdhg", gap=1e-4).route(series).bound
        exact = harp.Router(network, tunnels).route(series)
        for count in (4, 16, 256):
            router = harp.Router(network, tunnels, slots=count)
            ratios = router.route(series).value / optima
            edges = np.round(exact.splits.cumsum(-1) * count)
            plain = (harp.Plan(tunnels, x) for x in np.diff(edges, prepend=0) / count)
            rounded = [
                harp.Router.fixed(network, x).route(y).value
                for x, y in zip(plain, series, strict=True)
            ]
            numbers = [*np.quantile(ratios, [0.5, 0.9, 1]), np.median(rounded / optima)]
            seconds = measure.cold_and_warm(lambda: router.route(series[-1]), seconds=0.5)[1]
            measure.print_row([name, count, *(f"{x:.4f}" for x in numbers), 1e3 * seconds])


def previous(data: str) -> None:
    """The LP may use the whole gap above the true optimum, which we must also prove."""
    measure.print_header(
        "Network", "Case", "Moved", "Without", "Over the LP: median", "p90", "Worst", "ms"
    )
    for name in ("geant", "abilene"):
        tunnels, series, earlier = measured(data, name)
        network, random = tunnels.network, np.random.default_rng(0)
        router, exact = (harp.Router(network, tunnels, x) for x in ("auto", "highs"))
        links = [x for x in harp.single_failures(network) if x.kind == "link"]
        for case in ("next matrix", "a link down too"):
            rows = []
            for matrix, before in zip(series[::4], map(router.route, earlier[::4]), strict=True):
                failure = links[random.integers(len(links))]
                left = (
                    network.capacities
                    if case == "next matrix"
                    else failure.strike(network.capacities)
                )
                near, seconds = measure.timed(
                    lambda: router.route(matrix, capacities=left, previous=before)
                )
                limits = 1.001 * exact.route(matrix, capacities=left).value * left
                program = build_program(tunnels, harp.MAX_FLOW, limits, tunnels.demands(matrix))
                best = least_moved(program, near.splits, before.splits)
                moved, afresh = (
                    onto_tunnels(before, tunnels).moved,
                    router.route(matrix, capacities=left),
                )
                least = moved(best, near.demands)
                ratio = near.moved / least if least else np.inf if near.moved else 1
                rows.append([near.moved, moved(afresh.splits, near.demands), ratio, seconds])
            near_shares, afresh_shares, ratios, times = np.array(rows).T
            shares = (f"{x.mean():.2%}" for x in (near_shares, afresh_shares))
            spread = (f"{x:.3f}" for x in np.quantile(ratios, [0.5, 0.9, 1], method="higher"))
            measure.print_row([name, case, *shares, *spread, 1e3 * float(np.median(times))])


def csv(data: str) -> None:
    network = harp.read_network(Path(data, "geant", "topology.json"))
    pairs = [(a, b) for a in network.nodes for b in network.nodes if a != b]
    times = pd.date_range("2025-01-01", periods=-(-(10**6) // len(pairs)), freq="15min")
    frame = pd.DataFrame(
        [(x, *pair) for x in times for pair in pairs], columns=["time", "from", "to"]
    )
    frame["Mbps"] = np.random.default_rng(0).lognormal(3, 2, len(frame)).round(3)
    european = {"sep": ";", "decimal": ","}
    measure.print_header("File", "read_demands, ms", "pandas.read_csv, ms", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "demands.csv")
        for name, style, dates in [("Plain", {}, None), ("European", european, "%d.%m.%Y %H:%M")]:
            frame.to_csv(path, index=False, date_format=dates, **style)
            _, ours = measure.cold_and_warm(lambda: harp.read_demands(path, network))
            _, theirs = measure.cold_and_warm(lambda: pd.read_csv(path, **style))
            measure.print_row([name, 1e3 * ours, 1e3 * theirs, ours / theirs])


def main(_: Sequence[str]) -> None:
    for job in _JOBS.value:
        {x.__name__: x for x in (sweep, slots, previous, csv)}[job](flags.FLAGS.data)
        print()


if __name__ == "__main__":
    app.run(main)
