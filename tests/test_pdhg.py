import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from cases import audit, hard_instance, optimum, random_demands, random_network
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import harp_jax as harp
from harp_jax.solvers.projections import descend_shares, unit_prices

objectives = pytest.mark.parametrize("objective", ["mlu", "max_flow"])
DESCEND = jax.jit(descend_shares, static_argnames="at_most")
seeds = st.integers(0, 10**6)


@pytest.fixture(scope="module")
def tunnels():
    """Well meshed, so that no single link decides the optimum."""
    graph = nx.petersen_graph()
    for (a, b), link in graph.edges.items():
        link["capacity"] = 2 + (a + b) % 3
    return harp.find_tunnels(harp.Network.from_networkx(graph), 4)


def at_load(tunnels, load, seed=0):
    demands = random_demands(seed, tunnels.network)
    return demands * load / optimum(tunnels, demands, "mlu")


def route(tunnels, demands, *arguments, **options):
    return harp.Router(tunnels.network, tunnels, *arguments, **options).route(demands)


@objectives
def test_hard_instances_are_proven_around_the_true_optimum(objective, instance_seeds):
    for seed in instance_seeds:
        tunnels, demands, capacities = hard_instance(seed)
        best = optimum(tunnels, demands, objective, capacities)
        for method in ("pdhg", "auto"):
            router = harp.Router(tunnels.network, tunnels, method, objective)
            routing = router.route(demands, capacities=capacities)
            low, high = sorted(audit(routing.to_dict(), tunnels.network, demands, capacities))
            assert low * (1 - 1e-7) <= best <= high * (1 + 1e-7), (seed, method)
            assert high <= low * 1.001, (seed, method)
            assert routing.status == "proven", (seed, method)


@objectives
def test_a_gap_beyond_float32_is_proven(tunnels, objective):
    demands = at_load(tunnels, 1.5)
    routing = route(tunnels, demands, "pdhg", objective, 1e-8)
    assert routing.gap <= 1e-8
    assert routing.value == pytest.approx(optimum(tunnels, demands, objective), rel=2e-8)


@objectives
@pytest.mark.parametrize("factor", [1e-60, 1e-25, 1e25, 1e60])
def test_demands_out_of_all_proportion_are_proven(tunnels, objective, factor):
    demands = at_load(tunnels, 1) * factor
    for method in ("pdhg", "auto"):
        routing = route(tunnels, demands, method, objective)
        audit(routing.to_dict(), tunnels.network, demands)
        assert routing.gap <= 1e-3


@objectives
@pytest.mark.parametrize("method", ["pdhg", "auto"])
@pytest.mark.parametrize(
    ("limit", "status"),
    [({"max_iterations": 4}, "iteration_limit"), ({"time_limit": 1e-9}, "time_limit")],
)
def test_a_limit_leaves_a_feasible_answer_with_its_true_gap(
    tunnels, objective, method, limit, status
):
    demands = at_load(tunnels, 2)
    routing = route(tunnels, demands, method, objective, **limit)
    audit(routing.to_dict(), tunnels.network, demands)
    assert routing.status == status
    assert routing.iterations <= 4
    assert routing.gap is None or routing.gap > 1e-3


@objectives
def test_warm_starts_save_iterations(tunnels, objective):
    router = harp.Router(tunnels.network, tunnels, "pdhg", objective)
    cold = warm = 0
    for seed in range(10):
        before = at_load(tunnels, 2, seed)
        after = before * random_demands(seed + 99, tunnels.network) ** 0.02
        start = router.route(before)
        assert router.route(before, start=start).iterations == 0
        routing = router.route(after, start=start)
        assert routing.gap <= 1e-3
        cold, warm = cold + router.route(after).iterations, warm + routing.iterations
    assert warm < 0.75 * cold


@objectives
def test_a_start_whose_tunnels_have_failed_is_repaired(tunnels, objective):
    network, demands = tunnels.network, at_load(tunnels, 2)
    router = harp.Router(network, tunnels, "auto", objective)
    start = router.route(demands)
    capacities = np.where(start.prices > 0, 0, network.capacities)
    routing = router.route(demands, capacities=capacities, start=start)
    audit(routing.to_dict(), network, demands, capacities)
    assert routing.gap <= 1e-3


def test_new_matrices_and_failures_compile_nothing(tunnels, caplog):
    network = tunnels.network
    router = harp.Router(network, tunnels)
    with jax.log_compiles():
        jax.jit(lambda: 0)()
        assert caplog.records
        router.route(at_load(tunnels, 0.5))
        caplog.clear()
        capacities = harp.capacities_after(network, [":".join(network.links[0])])
        router.route(at_load(tunnels, 3, seed=1).astype(np.float32), capacities=capacities)
    assert not caplog.records


@objectives
def test_the_pure_solver_runs_under_jit_and_vmap(tunnels, objective):
    series = np.stack([at_load(tunnels, load, load) for load in (1, 2, 3)])
    table, capacities = harp.build_table(tunnels), harp.link_values(tunnels.network.capacities)

    def solve(demands):
        problem = harp.Problem.create(table, jnp.asarray(capacities), demands)
        return harp.solve(harp.MLU if objective == "mlu" else harp.MAX_FLOW, problem)[0]

    answers = jax.jit(jax.vmap(solve))(harp.pair_demands(tunnels, series))
    expected = [optimum(tunnels, demands, objective) for demands in series]
    np.testing.assert_allclose([answers.value, answers.bound], [expected] * 2, 1.01e-3)


@pytest.mark.parametrize("load", [0.3, 0.99])
@pytest.mark.parametrize("seed", range(10))
def test_short_paths_are_within_two_percent_of_an_lps(tunnels, seed, load):
    demands = at_load(tunnels, load, seed)
    routing = route(tunnels, demands)
    least = optimum(tunnels, demands, "mlu", hops_within=routing.value * (1 + 1e-9))
    assert routing.loads.sum() / demands.sum() <= 1.02 * least


def detour_network():
    """a -> b directly, or through c. The lone link x -> y sets the MLU."""
    graph = nx.Graph([("a", "b", {"km": 9}), ("a", "c", {"km": 1}), ("c", "b", {"km": 1})])
    graph.add_edge("x", "y", km=1)
    return harp.Network.from_networkx(graph, default_capacity=10)


@pytest.mark.parametrize(("metric", "direct"), [("hops", 1), ("km", 0)])
def test_short_follows_the_metric(metric, direct):
    network, demands = detour_network(), np.zeros((5, 5))
    demands[0, 1], demands[3, 4] = 2, 5
    routing = route(harp.find_tunnels(network, metric=metric), demands)
    assert routing.loads[network.link_indices["a", "b"]] / 2 == pytest.approx(direct, abs=0.02)


def test_a_short_path_overloads_no_link_that_could_stay_within_capacity():
    network, demands = detour_network(), np.zeros((5, 5))
    demands[0, 1], demands[3, 4] = 15, 30
    routing = route(harp.find_tunnels(network), demands)
    assert routing.value == pytest.approx(3)
    assert 9.6 < routing.loads[network.link_indices["a", "b"]] <= 10


@pytest.mark.parametrize("load", [0.2, 0.995, 0.9999, 1])
@pytest.mark.parametrize("seed", range(4))
def test_demand_that_fits_is_all_admitted(tunnels, seed, load):
    routing = route(tunnels, at_load(tunnels, load, seed), "auto", "max_flow")
    np.testing.assert_allclose(routing.splits.sum(1), 1, atol=1e-12 if load < 1 else 1e-6)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("has_room", [True, False])
def test_short_paths_lower_no_pairs_admitted_demand(tunnels, seed, has_room):
    """Overloading the mesh fills nearly every link, and traffic on full links stays put."""
    tunnels = hard_instance(0)[0] if has_room else tunnels
    demands = at_load(tunnels, 1.5, seed)
    short, plain = (
        route(tunnels, demands, "auto", "max_flow", prefer=x) for x in ("short", "none")
    )
    np.testing.assert_allclose(short.splits.sum(1), plain.splits.sum(1), atol=1e-12)
    assert short.loads.sum() < plain.loads.sum() * (1 if has_room else 1 + 1e-8)


def test_uscarrier_reaches_the_published_optimum_quickly(shared):
    network = harp.read_network(shared / "data/uscarrier/topology.json")
    tunnels = harp.read_tunnels(shared / "data/uscarrier/tunnels.json", network)
    routing = route(tunnels, harp.ones(network)[0], "pdhg", "max_flow", 1e-5)
    assert routing.value == pytest.approx(0.93425, abs=2e-5)
    assert routing.iterations < 400


def test_kdl_with_disjoint_tunnels_is_proven_quickly(shared):
    network = harp.read_network(shared / "data/kdl/topology.json")
    routing = route(
        harp.find_tunnels(network, 4, "disjoint"), harp.ones(network)[0], "pdhg", "max_flow"
    )
    assert routing.gap <= 1e-3
    assert routing.iterations < 400


def test_a_generated_overloaded_network_is_proven_quickly():
    network = random_network(5, 60, 20)
    demands = harp.gravity(network)[0] * 10
    routing = route(harp.find_tunnels(network, 4, "disjoint"), demands, "pdhg", "max_flow")
    assert routing.gap <= 1e-3
    assert routing.value < 0.95
    assert routing.iterations < 400


@given(seeds, st.booleans(), st.sampled_from([5, 30]))
def test_the_step_on_shares_equals_a_root_search(seed, at_most, k):
    random = np.random.default_rng(seed)
    shares, gradient = random.normal(size=(2, k, 1))
    steps = random.lognormal(size=(k, 1)) * (np.arange(k)[:, None] != 2)

    def at(level):
        return np.maximum(shares - steps * (gradient + level), 0) * (steps > 0)

    level = optimize.brentq(lambda level: at(level).sum() - 1, -1e3, 1e3)
    result = DESCEND(shares, gradient, steps, at_most=at_most)
    np.testing.assert_allclose(result, at(max(level, 0) if at_most else level), atol=1e-5)


@given(seeds, st.sampled_from([6, 30]))
def test_each_group_of_tunnels_keeps_its_own_total(seed, k):
    random = np.random.default_rng(seed)
    (shares, gradient), steps = random.normal(size=(2, k, 1)), random.lognormal(size=(k, 1))
    groups, totals = np.arange(k)[:, None] % 3, np.array([0, 0.2, 0.8])
    result = DESCEND(shares, gradient, steps, total=totals[groups], groups=groups)
    for group, total in enumerate(totals):
        own = (x[group::3] for x in (shares, gradient, steps))
        np.testing.assert_allclose(result[group::3], DESCEND(*own, total=total), atol=1e-5)
        assert float(result[group::3].sum()) == pytest.approx(total, abs=1e-5)


@pytest.mark.parametrize("objective", ["mlu", "max_flow"])
def test_many_tunnels_a_pair_are_proven_too(objective):
    network = random_network(5, 9, 14)
    tunnels, matrix = harp.find_tunnels(network, 20), 2 * random_demands(5, network)
    routing = harp.Router(network, tunnels, objective=objective).route(matrix)
    low, high = sorted(audit(routing.to_dict(), network, matrix))
    assert low * (1 - 1e-9) <= optimum(tunnels, matrix, objective) <= high * (1 + 1e-9)
    assert high <= 1.001 * low


@given(seeds)
def test_the_step_on_prices_equals_a_root_search(seed):
    random = np.random.default_rng(seed)
    prices, (steps, capacities) = random.normal(size=9), random.lognormal(size=(2, 9))

    def at(level):
        return np.maximum(prices - steps * capacities * level, 0)

    level = optimize.brentq(lambda level: capacities @ at(level) - 1, -1e4, 1e4)
    np.testing.assert_allclose(
        jax.jit(unit_prices)(prices, steps, capacities), at(level), atol=1e-5
    )


@objectives
def test_numbers_too_far_apart_to_prove_still_get_a_true_answer(tunnels, objective):
    network, random = tunnels.network, np.random.default_rng(0)
    router = harp.Router(network, tunnels, "auto", objective, max_iterations=400)
    for _ in range(5):
        capacities = 10 ** random.uniform(-99, 99, network.num_links)
        demands = 10 ** random.uniform(-99, 99, (10, 10)) * (1 - np.eye(10))
        routing = router.route(demands, capacities=capacities)
        audit(routing.to_dict(), network, demands, capacities)
        assert (routing.status == "proven") == (routing.gap is not None and routing.gap <= 1e-3)
        assert routing.status != "iteration_limit" or routing.iterations >= 400
