"""Teal and FlowAttune, against the authors' outputs and dense versions written here."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import random_demands, random_network

import harp_jax as harp
from harp_jax.models import coma
from harp_jax.models.aggregation import Features, attend, convolve
from harp_jax.objectives import BY_NAME
from harp_jax.tunnels import crossings as crossings_module
from harp_jax.tunnels.table import Sizes


def prepared(tunnels, capacities, demands):
    """A problem, its crossings, and [E, K * P] whether each live tunnel crosses each link."""
    sizes = Sizes.fitting([tunnels])
    problem = jax.jit(harp.Problem.create)(
        harp.build_table(tunnels),
        harp.link_values(capacities).astype(np.float32),
        harp.pair_demands(tunnels, demands).astype(np.float32),
    )
    table = tunnels.padded()
    crosses = np.stack([sizes.slots((table == link).any(-1)) for link in range(sizes.links)])
    crosses = (crosses & np.asarray(problem.live)).reshape(sizes.links, -1)
    return problem, harp.build_crossings(tunnels, sizes), crosses


@pytest.fixture(scope="module")
def case():
    """It has empty slots, a link that is down, and several chunks of crossings."""
    network = random_network(3, 9, 6)
    capacities = network.capacities * (np.arange(network.num_links) != 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crossings_module, "_chunk_crossings", lambda _: 150)
        tunnels = harp.find_tunnels(network, 3, "disjoint")
        problem, crossings, crosses = prepared(tunnels, capacities, random_demands(0, network))
    assert len(crossings.links) > 2
    assert 0 < problem.live.sum() < tunnels.num_tunnels < tunnels.hops.size
    return problem, crossings, crosses


def random_features(problem, width):
    random = np.random.default_rng(width)
    shapes = problem.capacities.shape, problem.table.shape
    return Features(*(random.normal(size=(width, *x)).astype(np.float32) for x in shapes))


@pytest.fixture(scope="module")
def golden(shared):
    saved = dict(np.load(shared / "golden/teal_b4.npz"))
    network = harp.Network(
        tuple(map(str, range(12))), saved["link_source"], saved["link_target"], saved["capacities"]
    )
    tunnels = harp.Tunnels.from_padded(network, saved["tunnels"])
    demands = np.zeros((12, 12))
    demands[*saved["pairs"].T] = saved["demands"]
    return saved, *prepared(tunnels, saved["capacities"], demands)[:2]


def authors_weights(saved):
    """They list a pair's features tunnel by tunnel, and we feature by feature."""

    def layer(name, k=1):
        weight, bias = saved[f"weights/{name}.weight"], saved[f"weights/{name}.bias"]
        rows, columns = (np.arange(size).reshape(k, -1).T.ravel() for size in weight.shape)
        return {"weight": weight[rows][:, columns], "bias": bias[rows]}

    params = {"policy": layer("mean_linear", 4)}
    for index in range(6):
        params[f"graph_{index}"] = {"map": layer(f"FlowGNN.gnn_list.{index}")}
        params[f"pair_{index}"] = layer(f"FlowGNN.dnn_list.{index}", 4)
    return {"params": params}


def test_parity_of_every_stage_with_the_authors_teal(golden):
    saved, problem, crossings = golden
    config = harp.TealConfig("max_flow", k=4)

    @jax.jit
    def stages(weights, problem, crossings):
        logits = harp.FlowGnn(config).apply(weights, problem)
        demands = problem.demands[None]
        flows = config.shares(problem, logits) * demands
        repaired = harp.admm(problem, crossings, flows, 2)
        rounded = harp.rounded(problem, repaired / jnp.maximum(demands, 1e-30)) * demands
        return logits, flows, repaired, rounded

    names = "logits", "flows", "flows_after_admm", "flows_after_rounding"
    for name, ours in zip(names, stages(authors_weights(saved), problem, crossings), strict=True):
        np.testing.assert_allclose(ours.T[:132], saved[name], rtol=0, atol=1e-5, err_msg=name)


def dense_attention(features, weight, crosses, self_loops):
    """Equations 2 and 3 of the paper, on the whole graph's adjacency matrix."""
    links, slots = crosses.shape
    adjacent = np.block([[np.zeros((links, links)), crosses], [crosses.T, np.zeros((slots,) * 2)]])
    adjacent = (adjacent + self_loops * np.eye(links + slots)) > 0
    nodes = jnp.concatenate([x.reshape(len(x), -1) for x in features], axis=1).T
    scores = jax.nn.leaky_relu((nodes @ weight[0])[:, None] + (nodes @ weight[1])[None], 0.2)
    result = ((jax.nn.softmax(jnp.where(adjacent, scores, -1e9)) * adjacent) @ nodes).T
    return Features(result[:, :links], result[:, links:].reshape(features.tunnels.shape))


@pytest.mark.parametrize(("width", "self_loops"), [(1, False), (4, True)])
def test_attention_and_its_gradient_match_a_dense_version(case, width, self_loops):
    problem, crossings, crosses = case
    features, direction = random_features(problem, width), random_features(problem, width + 1)

    @functools.partial(jax.jit, static_argnums=0)
    def with_gradient(function, weight):
        def where_live(features, weight):
            links, tunnels = function(features, weight)
            return Features(links, tunnels * problem.live[None])

        result, pull_back = jax.vjp(where_live, features, weight)
        return result, pull_back(jax.tree.map(lambda x: x[:width], direction))

    def ours(features, weight):
        dealt = features._replace(tunnels=crossings.dealt(features.tunnels))
        links, tunnels = attend(problem, crossings, dealt, weight, self_loops)
        return links, crossings.collected(tunnels)

    dense = functools.partial(dense_attention, crosses=crosses, self_loops=self_loops)
    for sharpness in (1, 100):  # Unless they are shifted, sharp scores overflow.
        weight = sharpness * np.random.default_rng(0).normal(size=(2, width)).astype(np.float32)
        results = (jax.tree.leaves(with_gradient(x, weight)) for x in (ours, dense))
        for found, expected in zip(*results, strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4 * sharpness, equal_nan=False)


def test_convolution_matches_the_normalised_adjacency_matrix(case):
    problem, _, crosses = case
    features = random_features(problem, 2)
    matrix = crosses / np.sqrt(np.maximum(np.outer(crosses.sum(1), crosses.sum(0)), 1))
    links, tunnels = jax.jit(convolve)(problem, features)
    np.testing.assert_allclose(links, features.tunnels.reshape(2, -1) @ matrix.T, atol=1e-5)
    np.testing.assert_allclose(tunnels.reshape(2, -1), features.links @ matrix, atol=1e-5)


def dense_admm(x, crosses, d, c, steps):
    """The published step, with [E, K, P] copies z and multipliers m."""
    on = crosses.reshape(-1, *x.shape)
    z, a, b, m, per_hop = on * x, 0, 0, 0, on.any(0) / np.maximum(on.sum(0), 1)
    for _ in range(steps):
        s, r = np.maximum(a + d - x.sum(0), 0), np.maximum(b + c - z.sum((1, 2)), 0)
        a, b, m = a + d - x.sum(0) - s, b + c - z.sum((1, 2)) - r, m + on * x - z
        q = on * ((c - r + b)[:, None, None] + x + m)
        total = functools.partial(np.sum, axis=(1, 2), keepdims=True)
        active = on & (q >= total(q) / (1 + total(on)))
        z = on * np.maximum(q - total(active * q) / (1 + total(active)), 0)
        u = 1 + a + d - s + (z - m).sum(0)
        x = np.maximum((u - (u * per_hop).sum(0) / (1 + per_hop.sum(0))) * per_hop, 0)
    return x


def test_admm_matches_a_dense_version_where_tunnels_are_missing(case):
    problem, crossings, crosses = case
    first = problem.even_shares * problem.demands[None]
    arrays = (np.asarray(x, float) for x in (problem.demands, problem.capacities))
    expected = dense_admm(np.asarray(first, float), crosses, *arrays, steps=5)
    np.testing.assert_allclose(
        jax.jit(harp.admm)(problem, crossings, first, 5), expected, atol=1e-4
    )


def test_rounding_is_feasible_and_admits_more_than_one_cut(case):
    problem, _, crosses = case
    k, pairs = problem.table.shape
    rows = np.vstack([crosses, np.tile(np.eye(pairs), k)])
    limits = np.append(problem.capacities, problem.demands)
    for seed in range(5):
        shares = np.random.default_rng(seed).random((k, pairs), np.float32) * problem.live
        flows = np.asarray(jax.jit(harp.rounded)(problem, shares) * problem.demands[None])
        once = jax.jit(harp.MAX_FLOW.feasible)(problem, shares) * problem.demands[None]
        assert (rows @ flows.ravel() <= limits * (1 + 1e-5)).all()
        assert flows.sum() > once.sum()


@pytest.mark.parametrize("objective", BY_NAME)
def test_a_coma_reward_is_what_a_small_change_by_that_pair_alone_would_cost(case, objective):
    objective, random = BY_NAME[objective], np.random.default_rng(0)
    with jax.enable_x64():
        problem = jax.tree.map(lambda x: x.astype(float) if x.dtype == "f" else x, case[0])
        shares, *others = random.random((3, *problem.table.shape)) / 3 * problem.live[None]
        rewards = jax.jit(coma.rewards, static_argnums=0)(
            objective, problem, shares, np.array(others)
        )

        def merit(pair, other):
            own = (jnp.arange(shares.shape[1]) == pair)[None]
            moved = shares + 1e-7 * own * (other - shares)
            moved = objective.feasible(problem, moved) if objective.may_drop_demand else moved
            return -objective.sign * objective.value(problem, moved)

        each = jax.jit(jax.vmap(merit, (0, None)))
        pairs = np.arange(shares.shape[1])
        expected = np.mean([each(pairs, shares) - each(pairs, x) for x in others], axis=0) / 1e-7
    assert np.count_nonzero(expected) > 5
    np.testing.assert_allclose(rewards, expected, atol=1e-6)
