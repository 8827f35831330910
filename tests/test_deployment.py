"""Integer weights, staying near an earlier routing, and failure sweeps, against dense LPs."""

import itertools

import jax
import numpy as np
import pytest
from cases import audit, optimum, random_demands, random_network
from scipy import optimize

import harp_jax as harp
from harp_jax import methods
from harp_jax.solvers.projections import descend_shares_near

NETWORK = random_network(1, 8, 6, spread=3)
TUNNELS = harp.find_tunnels(NETWORK, 3, "shortest")


def demands_at(seed, mlu):
    demands = random_demands(seed, NETWORK)
    return demands * mlu / optimum(TUNNELS, demands, "mlu")


def flows_by_path(document):
    return {
        tuple(tunnel["path"]): (route["demand"], tunnel["share"])
        for route in document["routes"]
        for tunnel in route["tunnels"]
    }


def least_moved(document, before, capacities, limit):
    """By an LP over the new routing's live paths, with each pair admitting what it does there."""
    now, earlier = flows_by_path(document), flows_by_path(before)
    demands, shares = np.array(list(now.values())).T
    previous = np.array([earlier.get(path, (0, 0))[1] for path in now])
    crosses = np.array([[link in itertools.pairwise(x) for x in now] for link in NETWORK.links])
    pairs = list(dict.fromkeys((x[0], x[-1]) for x in now))
    sums = np.array([[(x[0], x[-1]) == pair for x in now] for pair in pairs])
    totals = [sum(y for x, (_, y) in earlier.items() if (x[0], x[-1]) == pair) for pair in pairs]
    movable = np.minimum(sums @ shares, totals) @ (sums @ demands / sums.sum(1))
    bounds = [(0, x) for x in previous] + [(0, 1)] * len(now)
    most_kept = -optimize.linprog(
        np.append(-demands, 0 * demands),
        np.tile(crosses * demands, 2),
        limit * capacities,
        np.tile(sums, 2),
        sums @ shares,
        bounds,
    ).fun
    return movable - most_kept, movable - demands @ np.minimum(shares, previous)


@pytest.mark.parametrize(
    ("objective", "load"), [("mlu", 0.7), ("mlu", 2), ("max_flow", 0.97), ("max_flow", 2)]
)
def test_previous_moves_about_as_little_as_an_lp_also_where_tunnels_changed(objective, load):
    router = harp.Router(NETWORK, TUNNELS, objective=objective)
    other = harp.Router(NETWORK, harp.find_tunnels(NETWORK, 2, "disjoint"), "highs", objective)
    for seed in range(9):
        old = demands_at(seed, load)
        before = (router if seed % 3 else other).route(old)
        demands = old * random_demands(seed + 50, NETWORK) ** 0.2
        demands *= load / optimum(TUNNELS, demands, "mlu")
        capacities = NETWORK.capacities * (
            np.arange(NETWORK.num_links) != (seed if seed % 2 else -1)
        )
        routing = router.route(demands, capacities=capacities, previous=before)
        audit(document := routing.to_dict(), NETWORK, demands, capacities)
        assert routing.gap <= 1e-3
        limit = 1.001 * optimum(TUNNELS, demands, "mlu", capacities) if objective == "mlu" else 1
        least, moved = least_moved(document, before.to_dict(), capacities, limit)
        assert routing.moved * demands.sum() == pytest.approx(moved, abs=1e-9)
        assert moved <= 1.1 * least + 1e-9
        if objective == "max_flow":
            alone = router.route(demands, capacities=capacities)
            assert (routing.splits.sum(1) >= alone.splits.sum(1) - 1e-8).all()
        assert router.route(demands, capacities=capacities, previous=routing).moved == 0


def test_without_an_lp_an_overloaded_network_still_keeps_what_it_admits(monkeypatch):
    monkeypatch.setattr(methods, "_MOST_FOR_AN_LP", 0)
    router, demands = harp.Router(NETWORK, TUNNELS, objective="max_flow"), demands_at(1, 1.3)
    before = router.route(demands_at(2, 0.5))
    near, alone = router.route(demands, previous=before), router.route(demands)
    np.testing.assert_allclose(near.splits.sum(1), alone.splits.sum(1), atol=1e-9)
    least = least_moved(near.to_dict(), before.to_dict(), NETWORK.capacities, 1)
    assert least[1] < least_moved(alone.to_dict(), before.to_dict(), NETWORK.capacities, 1)[1]


def test_the_step_near_earlier_shares_is_the_proximal_one():
    shares, gradient, steps, previous = np.random.default_rng(0).random((4, 3, 40), np.float32)
    steps[2, :10], previous[1, 5:20] = 0, 0
    total = np.ones((1, 40), np.float32)
    found = jax.jit(descend_shares_near)(shares, 3 * gradient, steps, previous, total, None)
    grid = (
        np.array([(a, b, 200 - a - b) for a in range(201) for b in range(201 - a)])[..., None] / 200
    )
    inertia = np.where(steps > 0, (grid - shares[None]) ** 2 / (2 * steps + 1e-9), 1e9 * grid)
    costs = (3 * gradient * grid + np.maximum(grid - previous, 0) + inertia).sum(1)
    np.testing.assert_allclose(found, grid[costs.argmin(0), :, 0].T, atol=0.02)


@pytest.mark.parametrize("slots", [1, 4, 16])
@pytest.mark.parametrize("objective", ["mlu", "max_flow"])
def test_weights_are_whole_and_describe_the_routing_and_beat_plain_rounding(objective, slots):
    exact, gains = harp.Router(NETWORK, TUNNELS, objective=objective), []
    router = harp.Router(NETWORK, TUNNELS, objective=objective, slots=slots)
    for seed in range(12):
        demands = demands_at(seed, 1.5) * (np.arange(8) != seed)
        capacities = NETWORK.capacities * (np.arange(NETWORK.num_links) != 3 * seed)
        routing = router.route(demands, capacities=capacities)
        audit(document := routing.to_dict(), NETWORK, demands, capacities)
        assert routing.status == ("proven" if routing.gap <= 1e-3 else "rounded")
        for route in document["routes"]:
            weights, shares = np.array([(x["weight"], x["share"]) for x in route["tunnels"]]).T
            assert (weights.sum(), weights.min() >= 0) == (slots, True)
            np.testing.assert_allclose(shares, shares.sum() * weights / slots, atol=1e-12)
            assert route.get("admitted", route["demand"]) == pytest.approx(
                route["demand"] * shares.sum()
            )
        best = exact.route(demands, capacities=capacities)
        admitted = best.splits.sum(1, keepdims=True)
        edges = np.round(best.splits.cumsum(1) / np.maximum(admitted, 1e-99) * slots)
        plain = harp.Plan(TUNNELS, np.diff(edges, prepend=0) / slots * admitted)
        rounded = harp.Router.fixed(NETWORK, plain, objective).route(demands, capacities=capacities)
        gains.append(abs(routing.value - best.bound) / max(abs(rounded.value - best.bound), 1e-9))
    assert np.median(gains) < 0.8


def test_sixteen_slots_are_within_two_percent_on_measured_traffic(shared):
    network = harp.read_network(shared / "data/abilene/topology.json")
    series = harp.read_demands(shared / "data/abilene/demands.npz", network)[-1200::60]
    router = harp.Router(network, harp.find_tunnels(network), slots=16)
    assert np.median([router.route(matrix).gap for matrix in series]) < 0.02


def rescaled(routing, capacities):
    """The MLU and the unrouted share, if each pair keeps to its paths that are still up."""
    loads, lost = np.zeros(NETWORK.num_links), 0
    for route in routing.routes():
        paths = [
            [NETWORK.link_indices[x] for x in itertools.pairwise(y["path"])]
            for y in route["tunnels"]
        ]
        live = np.array([capacities[path].all() for path in paths])
        shares = live * [tunnel["share"] for tunnel in route["tunnels"]]
        shares, lost = shares if shares.any() else live, lost + route["demand"] * (not live.any())
        for path, share in zip(paths, shares, strict=True):
            loads[path] += route["demand"] * share / (shares.sum() or 1)
    return (loads[capacities > 0] / capacities[capacities > 0]).max(), lost / routing.demands.sum()


def test_a_sweep_agrees_with_an_lp_for_each_failure_and_ranks_cuts_first():
    router, demands = harp.Router(NETWORK, TUNNELS, "pdhg"), demands_at(0, 0.5)
    routing, failures = router.route(demands), harp.single_failures(NETWORK)
    assert len(failures) == NETWORK.num_links / 2 + 8
    outcomes = harp.sweep_failures(router, routing, failures, rule="shortest")
    assert 0 < sum(x.new_tunnels for x in outcomes) < len(outcomes) == len(failures)
    for failure, after, again, *_ in outcomes:
        capacities = harp.capacities_after(NETWORK, [failure.name])
        assert after == pytest.approx(rescaled(routing, capacities))
        tunnels = harp.reconnected(TUNNELS, capacities, "shortest")
        assert again.value == pytest.approx(optimum(tunnels, demands, "mlu", capacities), rel=1e-3)
        cut = tunnels.demands(demands) @ ~tunnels.live(capacities).any(1)
        assert again.unrouted == pytest.approx(cut / demands.sum())
    ranks = [(round(x.rerouted.unrouted, 9), x.rerouted.value) for x in outcomes]
    assert ranks == sorted(ranks, reverse=True)


def test_an_upgrade_gains_what_its_price_says_and_growth_fills_a_link():
    router, demands = harp.Router(NETWORK, TUNNELS, "highs"), demands_at(3, 0.5)
    routing = router.route(demands)
    link, gain = harp.upgrades(routing)[0]
    more = NETWORK.capacities * (1 + 1e-4 * (np.arange(NETWORK.num_links) == link))
    assert 1 - optimum(TUNNELS, demands, "mlu", more) / 0.5 == pytest.approx(1e-4 * gain, rel=0.01)
    assert harp.growth(router, routing) == pytest.approx(2)
    assert harp.under_ecmp(routing).value == pytest.approx(
        harp.Router(NETWORK, TUNNELS, "ecmp").route(demands).value
    )


@pytest.mark.parametrize("suffix", ["json", "csv", "npz"])
def test_a_saved_routing_reads_back_onto_a_network_that_has_changed(tmp_path, suffix):
    demands = demands_at(0, 0.5)
    routing = harp.Router(NETWORK, TUNNELS, "highs").route(demands)
    harp.write_routing(path := tmp_path / f"routing.{suffix}", routing)
    gone = int(routing.loads.argmax())
    links = [(*x, {"capacity": y}) for x, y in zip(NETWORK.links, NETWORK.capacities, strict=True)]
    changed = harp.Network.from_links(NETWORK.nodes[::-1], links[:gone] + links[gone + 1 :])
    found = harp.Router.fixed(changed, harp.read_routing(path)).route(demands[::-1, ::-1])
    capacities = NETWORK.capacities * (np.arange(NETWORK.num_links) != gone)
    assert (found.value, found.unrouted) == pytest.approx(rescaled(routing, capacities))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(harp.InputError, match=path.name):
        harp.read_routing(path)
