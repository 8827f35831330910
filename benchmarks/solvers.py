"""Time to a proven 0.1% gap: `pdhg` through `Router.route`, beside free LP solvers.

Each peer gets the loosest tolerance at which its own shares and duals prove that gap.
"""

from __future__ import annotations  # A peer's process imports this file, and must not load JAX.

import functools
import multiprocessing
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from absl import app, flags
from scipy import sparse

import harp_jax as harp
from benchmarks import instances, lp_peers, measure

_DATA = flags.DEFINE_string("data", "../shared/data", "Holds NETWORK/topology.json.")
_NETWORKS = flags.DEFINE_list("networks", "abilene,geant,germany50,uscarrier", "Also kdl, asn2k.")
_CASES = flags.DEFINE_list("cases", list(instances.CASES), "Objectives and traffic.")
_PEERS = flags.DEFINE_list("peers", list(lp_peers.PEERS), "Which solvers to time.")
_PATIENCE = flags.DEFINE_float("patience", 200, "A peer is stopped at this multiple of our time.")

_GAP = 1e-3
_TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)


def standard_form(program: Any, objective: str) -> lp_peers.StandardForm:
    """Rows for pairs, then for links. Under `mlu` the last variable is the MLU."""
    pairs, links = program.sums.shape[0], program.utilization.shape[0]
    if objective == "max_flow":
        rows = sparse.vstack([program.sums, program.utilization], "csc")
        return lp_peers.StandardForm(-program.gain, rows, np.ones(pairs + links), 0)
    blocks = [[program.sums, None], [program.utilization, sparse.csc_array(-np.ones((links, 1)))]]
    cost, limits = np.append(0 * program.gain, 1), np.append(np.ones(pairs), np.zeros(links))
    return lp_peers.StandardForm(cost, sparse.block_array(blocks, format="csc"), limits, pairs)


def time_peer(
    name: str, form: lp_peers.StandardForm, gap_of: Callable[..., float], limit: float
) -> tuple[float | str, float | None]:
    """Seconds to solve, or why there are none, and seconds to build the model and compile."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=lp_peers.serve, args=(name, theirs))
    process.start()
    theirs.close()
    preparation = None
    try:
        ours.send(form)
        preparation = ours.recv()
        for tolerance in _TOLERANCES:
            ours.send(tolerance)
            if not ours.poll(limit):
                return f"> {1e3 * limit:,.0f}", preparation
            solution, seconds = ours.recv()
            if gap_of(*solution) <= _GAP:
                times = [seconds]
                while sum(times) < 0.5:
                    ours.send(tolerance)
                    times.append(ours.recv()[1])
                return statistics.median(times), preparation
        return "inaccurate", preparation
    except (EOFError, ConnectionError):
        return "crashed", preparation
    finally:
        process.kill()
        process.join()


def time_peers(
    routing: harp.Routing, peers: Sequence[str], limit: float
) -> tuple[float, dict[str, Any]]:
    import jax

    from harp_jax.objectives import BY_NAME
    from harp_jax.solution import Batch, assess
    from harp_jax.solvers.lp import build_program

    tunnels, objective, capacities = routing.tunnels, BY_NAME[routing.objective], routing.capacities
    demands = harp.pair_demands(tunnels, routing.demands)
    program, building = measure.timed(
        lambda: build_program(tunnels, objective, capacities, demands[: tunnels.num_pairs])
    )
    form, table = standard_form(program, objective.name), harp.build_table(tunnels)

    def gap_of(variables: np.ndarray, duals: np.ndarray) -> float:
        shares = np.zeros(table.shape[::-1])
        shares[: tunnels.num_pairs][program.chosen] = variables[: len(program.gain)]
        prices = np.maximum(duals[-len(capacities) :], 0) * program.price_per_dual
        with jax.enable_x64():
            problem = jax.jit(harp.Problem.create)(table, harp.link_values(capacities), demands)
            batch = Batch(problem, demands[None])
            result = assess(objective, batch, shares.T[None], harp.link_values(prices)[None])
            low, high = sorted(abs(x.item()) for x in (result.value, result.bound))
        return high / low - 1 if low > 0 else np.inf

    results = {}
    for peer in peers:
        results[peer] = seconds, _ = time_peer(peer, form, gap_of, limit)
        if isinstance(seconds, float):
            limit = min(limit, max(1.5 * seconds, 1))  # Only the fastest decides the ratio.
    return building, results


def run_network(
    data: str, name: str, cases: Sequence[str], peers: Sequence[str], patience: float
) -> None:
    network, matrix = instances.read(data, name)
    tunnels = harp.find_tunnels(network, instances.TUNNELS[name], "shortest")
    compilation, preparation, building = [], {peer: [] for peer in peers}, [0.0]
    for case in cases:
        demands, capacities = instances.make_case(tunnels, matrix, case)
        router = harp.Router(network, tunnels, "pdhg", instances.CASES[case][0], _GAP)
        route = functools.partial(router.route, demands, capacities=capacities)
        routing, cold = measure.timed(route)
        assert routing.gap <= _GAP
        warm = measure.cold_and_warm(route, seconds=1)[1] if cold < 20 else measure.timed(route)[1]
        compilation.append(cold - warm)
        row = [name, case, routing.iterations, 1e3 * warm]
        if peers:
            limit = max(patience * warm, 1)
            built, results = time_peers(routing, peers, limit)
            times = [seconds for seconds, _ in results.values()]
            fastest = min((x for x in times if isinstance(x, float)), default=None)
            row += [1e3 * x if isinstance(x, float) else x for x in times]
            row.append(fastest / warm if fastest else f"> {limit / warm:.0f}")
            building.append(built)
            for peer, (_, seconds) in results.items():
                preparation[peer].append(seconds or 0)
        measure.print_row(row)
    apart = {"our compilation": compilation, "LP matrices": building} | preparation
    print(
        f"{name}, at most, in seconds:",
        ", ".join(f"{what} {max(x):.2g}" for what, x in apart.items()),
        f"; peak memory {measure.peak_gigabytes():.2g} GB",
        flush=True,
    )


def main(_: Sequence[str]) -> None:
    peers = _PEERS.value
    ratio = ["Ratio"] if peers else []
    measure.print_header("Network", "Case", "Iterations", "pdhg, ms", *peers, *ratio)
    for name in _NETWORKS.value:
        measure.in_new_process(run_network, _DATA.value, name, _CASES.value, peers, _PATIENCE.value)


if __name__ == "__main__":
    app.run(main)
