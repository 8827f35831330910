import functools

import jax
import numpy as np
import pytest
from cases import audit, hard_instance, optimum, random_demands, random_network
from scipy import special

import harp_jax as harp
from harp_jax.datasets.catalogue import networks_of, split_of
from harp_jax.models.layers import squash
from harp_jax.models.set_attention import SetAttention
from harp_jax.options import OBJECTIVES


@functools.cache
def networks():
    """Of different sizes and K, padded to one shape."""
    return harp.pack(
        [
            harp.find_tunnels(random_network(seed, 12 + seed, 9 + seed), 8 - seed)
            for seed in range(6)
        ]
    )


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_packaged_weights_near_the_optimum_of_new_networks_after_failures(objective):
    assert harp.packaged(objective).stat().st_size < 500_000
    assert harp.load_model(harp.packaged(objective))[0].rau_steps <= 16
    errors = []
    for seed, packed in enumerate(networks()):
        network = packed.network
        router = harp.Router(network, packed, "harp", objective)
        for link, matrix in enumerate(random_demands(seed, network, 3) / 2):
            capacities = harp.capacities_after(network, [":".join(network.links[5 * link])])
            routing = router.route(matrix, capacities=capacities)
            assert (routing.iterations, routing.splits.shape) == (0, packed.tunnels.hops.shape)
            best = optimum(packed.tunnels, matrix, objective, capacities)
            errors.append(abs(routing.value / best - 1))
        audit(routing.to_dict(), network, matrix, capacities)
    assert np.median(errors) < 0.005
    assert max(errors) < 0.015


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("unit", [1e-6, 1e9, 1e-60])
def test_the_unit_changes_no_share(objective, unit):
    for packed in networks():
        network = packed.network
        router, matrix = harp.Router(network, packed, "harp", objective), random_demands(0, network)
        scaled = router.route(matrix * unit, capacities=network.capacities * unit)
        np.testing.assert_allclose(scaled.splits, router.route(matrix).splits, atol=1e-3)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_no_input_gets_an_invalid_routing_from_the_model_or_from_its_head_start(objective):
    routers = None
    for seed in range(40):
        tunnels, demands, capacities = hard_instance(seed)
        capacities[:2] *= [1e-40, 1e30] if seed % 10 == 9 else 1
        routers = routers or [
            harp.Router(tunnels.network, tunnels, x, objective, checkpoint=harp.packaged(objective))
            for x in ("harp", "pdhg")
        ]
        own, refined = (x.route(demands * (seed > 0), capacities=capacities) for x in routers)
        audit(own.to_dict(), tunnels.network, demands * (seed > 0), capacities)
        assert refined.status == "proven" or seed % 10 == 9


def test_geant_is_near_optimal_after_each_link_failure(shared):
    network = harp.read_network(shared / "data/geant/topology.json")
    matrix = harp.read_demands(shared / "data/geant/demands.npz", network)[8_500]
    router = harp.Router(network, harp.find_tunnels(network), "harp")
    gaps = [
        router.route(matrix, capacities=harp.capacities_after(network, [f"{a}:{b}"])).gap
        for a, b in network.links
        if a < b
    ]
    assert max(gaps) < 0.01


def test_set_attention_is_a_softmax_over_each_tunnels_links():
    tunnels = networks()[0].tunnels
    table, module = harp.build_table(tunnels), SetAttention()
    random = np.random.default_rng(0)
    links, weight = random.normal(size=(3, table.num_links)), random.normal(size=(2, 3))
    params = {"params": {"head": {"weight": weight, "bias": np.zeros(2)}}}
    attended = np.asarray(jax.jit(module.apply)(params, table, links)[0])
    scores, values = weight @ links
    scores = 8 * np.asarray(squash(scores / 4))
    padded = tunnels.padded()
    for pair, slot in np.argwhere(tunnels.hops):
        path = padded[pair, slot, : tunnels.hops[pair, slot]]
        expected = special.softmax(scores[path]) @ values[path]
        assert attended[slot, pair] == pytest.approx(expected, abs=1e-4)


def test_no_edition_of_a_held_out_network_is_learned_from():
    learned = {**networks_of("train"), **networks_of("validation")}
    assert len(learned) > 300
    assert not learned.keys() & networks_of("test").keys()
    for word in ("geant", "abilene", "germany", "polska", "pdh", "cernet", "/20965"):
        assert not [name for name in learned if word in name.lower()]
    for editions in (["Garr199901", "Garr201201"], ["Uninett2010", "Uninett2011"]):
        assert len({split_of(f"topozoo/{name}") for name in editions}) == 1


def test_the_corpus_trains_and_validates_on_different_networks():
    corpus = harp.Corpus(harp.MAX_FLOW, most_nodes=24)
    ((_, validation),) = corpus.validation()
    batches = [corpus.batch(np.random.default_rng(0), 500)[1] for _ in range(2)]
    np.testing.assert_array_equal(batches[0].seen, batches[1].seen)
    assert not set(batches[0].members) & set(validation.members)
    assert np.isfinite(batches[0].seen).all()
    assert (batches[0].capacities.max(1) == 1).all()


def test_fine_tuning_on_forecasts_beats_their_exact_optimum(tmp_path):
    """Each matrix is drawn afresh, so a routing that spreads traffic beats one that trusts."""
    tunnels = harp.find_tunnels(random_network(2, 6, 6, spread=1), 3)
    series = random_demands(0, tunnels.network, 96) ** 2
    config = harp.TrainConfig(
        harp.TransferConfig(), steps=150, batch_size=8, checkpoint=harp.packaged()
    )
    result = harp.train(config, tunnels, series, tmp_path, predictor="expsmooth")
    routers = [
        harp.Router(tunnels.network, tunnels, method, checkpoint=checkpoint)
        for method, checkpoint in [("harp", tmp_path), ("highs", None)]
    ]
    scores = harp.evaluate(routers, series, predictor="expsmooth").scores
    assert np.exp(np.log(scores[0].values[71:83]).mean()) == pytest.approx(result.best_value, 1e-3)
    tuned, exact = (x.ratios[83:].mean() for x in scores)
    assert result.best_step > 0
    assert tuned < 0.95 * exact


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_head_start_proves_the_gap_in_fewer_iterations(objective):
    packed = networks()[0]
    series = random_demands(1, packed.network, 5)
    iterations = []
    for head_start in (False, True):
        router = harp.Router(
            packed.network, packed, "auto", objective, prefer="none", head_start=head_start
        )
        routings = [router.route(matrix) for matrix in series]
        assert {routing.status for routing in routings} == {"proven"}
        iterations.append(sum(routing.iterations for routing in routings))
    assert iterations[1] < 0.75 * iterations[0]
