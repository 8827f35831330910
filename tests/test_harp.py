import dataclasses
import functools
from random import Random

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from cases import random_demands, random_graph, random_network
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import harp_jax as harp
from harp_jax.models import blocks
from harp_jax.objectives import BY_NAME

CONFIG = harp.HarpConfig(rau_steps=3)
seeds = st.integers(0, 10**6)


@functools.cache
def weights():
    """Larger than at the start of training, so that a wrong bottleneck shows in the shares."""
    params = jax.jit(harp.init_weights, static_argnums=0)(CONFIG, jax.random.key(0))
    return jax.tree.map(lambda x: 2 * x, params)


def problem_of(tunnels, matrix, capacities=None):
    capacities = tunnels.network.capacities if capacities is None else capacities
    return jax.jit(harp.Problem.create)(
        harp.build_table(tunnels), harp.link_values(capacities), harp.pair_demands(tunnels, matrix)
    )


@functools.partial(jax.jit, static_argnums=0)
def run(config, params, layout, problem):
    return config.solve(params, config.encode(params, layout, problem), problem).shares


@functools.cache
def model_of(preset, objective="mlu"):
    if preset == "paper":
        return dataclasses.replace(CONFIG, objective=objective), weights()
    return harp.load_model(harp.packaged(objective))


@dataclasses.dataclass(frozen=True)
class Model:
    preset: str
    tolerance: float

    def shares_by_path(self, tunnels, matrix, capacities=None):
        (config, params), problem = model_of(self.preset), problem_of(tunnels, matrix, capacities)
        shares = np.asarray(run(config, params, harp.build_layout(tunnels, config), problem))
        places = zip(tunnels.paths_of(tunnels.hops > 0), np.argwhere(tunnels.hops), strict=True)
        return {tuple(path): shares[k, p] for path, (p, k) in places}

    def assert_same_shares(self, first, second, rename=lambda path: path):
        assert np.ptp([share for share in first.values() if share < 1]) > 0.1
        np.testing.assert_allclose(
            [second[rename(path)] for path in first], [*first.values()], atol=self.tolerance
        )


# Sixteen steps of feedback magnify the rounding of float32 sums, whose order the inputs decide.
both_presets = pytest.mark.parametrize(
    "model", [Model("paper", 1e-4), Model("transfer", 1e-3)], ids=["paper", "transfer"]
)


def from_pytorch(golden):
    def part(name):
        return {kind: golden[f"weights/{name}.{kind}"] for kind in ("weight", "bias")}

    def layer(name):
        stacked = (golden[f"weights/{name}.self_attn.in_proj_{x}"] for x in ("weight", "bias"))
        thirds = zip(("query", "key", "value"), *(np.split(x, 3) for x in stacked), strict=True)
        theirs = {"mix": "self_attn.out_proj", "feed_1": "linear1", "feed_2": "linear2"}
        theirs |= {"norm_1": "norm1", "norm_2": "norm2"}
        return {ours: part(f"{name}.{their}") for ours, their in theirs.items()} | {
            ours: {"weight": weight, "bias": bias} for ours, weight, bias in thirds
        }

    def mlp(name):
        return part(f"{name}.0") | {"hidden_1": part(f"{name}.1"), "output": part(f"{name}.2")}

    gcn = {f"bias_{i}": golden[f"weights/gnn.gnns.{i}.bias"] for i in range(3)}
    gcn |= {f"layer_{i}": {"weight": golden[f"weights/gnn.gnns.{i}.lin.weight"]} for i in range(3)}
    layers = {f"layer_{i}": layer(f"transformer.transformer_encoder.layers.{i}") for i in range(2)}
    attention = {"cls": golden["weights/cls_token"], "encoder": layers}
    return {"params": {"gcn": gcn, "attention": attention, "mlp1": mlp("mlp1"), "rau": mlp("mlp2")}}


@pytest.mark.parametrize("case", range(4))
def test_parity_with_the_authors_harp(shared, case):
    golden = dict(np.load(shared / "golden/harp_geant.npz"))
    ends = golden["link_source"], golden["link_target"]
    network = harp.Network(tuple(map(str, range(22))), *ends, golden["capacities"][case])
    tunnels = harp.Tunnels.from_padded(network, golden["tunnels"])
    matrix = np.zeros((22, 22))
    matrix[tuple(golden["pairs"].T)] = golden["demands"][case]
    problem = problem_of(tunnels, matrix)
    shares = apply_published(from_pytorch(golden), harp.build_layout(tunnels), problem)
    np.testing.assert_allclose(shares.T[:462], golden["splits"][case], atol=1e-4)
    expected = golden["utilization"][case]
    np.testing.assert_allclose(problem.utilization(shares), expected, atol=1e-4 * expected.max())


apply_published = jax.jit(harp.Harp().apply)


def plain_encoder(layers, x):
    """One tunnel's [tokens, features] through a textbook transformer, in NumPy."""

    def linear(p, x):
        return x @ p["weight"].T + p["bias"][None]

    def norm(p, x):
        x = (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5)
        return x * p["weight"][None] + p["bias"][None]

    for p in layers.values():
        heads = (np.split(linear(p[name], x), 3, 1) for name in ("query", "key", "value"))
        mixed = [special.softmax(q @ k.T / 2, 1) @ v for q, k, v in zip(*heads, strict=True)]
        x = norm(p["norm_1"], x + linear(p["mix"], np.hstack(mixed)))
        hidden = linear(p["feed_1"], x)
        x = norm(p["norm_2"], x + linear(p["feed_2"], hidden * special.ndtr(hidden)))
    return x


def test_blocks_give_each_tunnel_what_attention_over_it_alone_would(monkeypatch):
    monkeypatch.setattr(blocks, "_LEAST_SAVING", 2_000)
    tunnels = harp.find_tunnels(random_network(1, 12), 3)
    layout, capacities = harp.build_layout(tunnels), harp.link_values(tunnels.network.capacities)
    assert len(layout.blocks.groups) > 1
    model, params = harp.Harp(CONFIG), jax.device_get(weights())
    encoding = jax.jit(functools.partial(model.apply, method="encode"))(params, layout, capacities)
    sums = np.ones(len(capacities)), capacities
    nodes = jnp.stack(
        [
            np.bincount(*x)
            for x in zip((layout.wiring.targets, layout.wiring.sources), sums, strict=True)
        ]
    )
    links = np.asarray(model.bind(params).gcn(layout.wiring, nodes, jnp.asarray(capacities))).T
    attention, tokens = params["params"]["attention"], np.asarray(encoding.tokens)
    for (pair, slot), path in zip(
        np.argwhere(tunnels.hops), tunnels.padded()[tunnels.hops > 0], strict=True
    ):
        expected = plain_encoder(
            attention["encoder"], np.vstack([attention["cls"], links[path[path >= 0]]])
        )
        rows = int(encoding.first_token[slot, pair]) + encoding.stride * np.arange(len(expected))
        np.testing.assert_allclose(tokens[rows], expected, atol=1e-4)


def test_the_written_out_gradient_of_blocks_equals_jaxs_own():
    random = np.random.default_rng(0)
    groups = tuple(random.integers(5, size=(3, width, 4)) for width in (2, 3))
    table, scale = jnp.asarray(random.random((5, 2))), jnp.float32(2)

    def function(table, scale, block):
        return jnp.sin(scale * table[block.ravel()])

    def plain(shared):
        return jnp.concatenate([function(*shared, block) for group in groups for block in group])

    def gradient(stack):
        return jax.grad(lambda x: (stack(x).cumsum(0) ** 2).sum())((table, scale))

    ours = gradient(lambda shared: blocks.map_blocks(function, shared, groups))
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4), ours, gradient(plain))


def chain_case(seed):
    """Only some nodes have traffic, so links in a chain between the others tie for bottleneck."""
    graph = random_graph(3, 10, 3)
    network = harp.Network.from_networkx(graph)
    busy = np.arange(10) % 3 == 0
    return (
        graph,
        harp.find_tunnels(network, 3),
        random_demands(seed, network) * np.outer(busy, busy),
    )


def all_paths(tunnels):
    return tunnels.paths_of(tunnels.hops > 0)


@both_presets
@settings(max_examples=8)
@given(seeds, seeds)
def test_names_and_the_order_of_nodes_links_and_tunnels_change_nothing(model, seed, shuffle):
    random = Random(shuffle)
    graph, tunnels, matrix = chain_case(seed)
    for link in graph.edges.values():
        link["capacity"] = 1.0
    tunnels = dataclasses.replace(tunnels, network=harp.Network.from_networkx(graph))
    order = random.sample(range(10), 10)
    names = {tunnels.network.nodes[old]: f"x{new}" for new, old in enumerate(order)}
    links = list(nx.relabel_nodes(graph, names).to_directed().edges(data=True))
    network = harp.Network.from_links(names.values(), random.sample(links, len(links)))
    paths = [[names[node] for node in path] for path in all_paths(tunnels)]
    shuffled = harp.Tunnels.from_paths(network, random.sample(paths, len(paths)))
    model.assert_same_shares(
        model.shares_by_path(tunnels, matrix),
        model.shares_by_path(shuffled, matrix[np.ix_(order, order)]),
        lambda path: tuple(names[node] for node in path),
    )


@both_presets
@settings(max_examples=8)
@given(seeds)
def test_transposing_a_symmetric_problem_mirrors_the_shares(model, seed):
    _, tunnels, matrix = chain_case(seed)
    mirrored = model.shares_by_path(tunnels, matrix.T)
    model.assert_same_shares(
        model.shares_by_path(tunnels, matrix), mirrored, lambda path: path[::-1]
    )


@both_presets
@settings(max_examples=4)
@given(seeds)
def test_padding_changes_nothing(model, seed):
    """Empty slots, longer rows, lone nodes and links that are down are all padding."""
    graph, tunnels, matrix = chain_case(seed)
    network = tunnels.network
    links = [(*link, graph.edges[link]) for link in network.links]
    links += [(node, "spare", {"capacity": 0}) for node in network.nodes]
    larger = harp.Network.from_links([*network.nodes, "spare", "lone"], links)
    table = np.pad(tunnels.padded(), [(0, 0), (1, 2), (0, 3)], constant_values=-1)
    padded = model.shares_by_path(harp.Tunnels.from_padded(larger, table), np.pad(matrix, (0, 2)))
    model.assert_same_shares(model.shares_by_path(tunnels, matrix), padded)


@both_presets
@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_units_change_nothing(model, unit):
    _, tunnels, matrix = chain_case(0)
    scaled = model.shares_by_path(tunnels, matrix * unit, tunnels.network.capacities * unit)
    model.assert_same_shares(model.shares_by_path(tunnels, matrix), scaled)


@pytest.mark.parametrize("objective", ["mlu", "max_flow"])
@pytest.mark.parametrize("preset", ["paper", "transfer"])
def test_odd_problems_give_valid_shares_and_finite_gradients(preset, objective):
    graph = nx.union(nx.cycle_graph("abcd"), nx.path_graph("xy"))
    tunnels = harp.find_tunnels(harp.Network.from_networkx(graph, default_capacity=1), 4)
    config, params = model_of(preset, objective)
    layout = harp.build_layout(tunnels, config)

    @jax.jit
    @functools.partial(jax.grad, has_aux=True)
    def gradient(params, problem):
        shares = run(config, params, layout, problem)
        return BY_NAME[objective].loss(problem, shares), shares

    for demand, up in [(1, 10), (0, 10), (1, 5), (1, 0)]:
        problem = problem_of(tunnels, np.full((6, 6), demand), 1.0 * (np.arange(10) < up))
        gradients, shares = gradient(params, problem)
        sizes = [np.abs(leaf).sum() for leaf in jax.tree.leaves(gradients)]
        assert np.isfinite(sizes).all()
        assert sum(sizes) > 0 or (demand, up) != (1, 10)
        assert not shares[~problem.live].any()
        if objective == "mlu":
            np.testing.assert_allclose(shares.sum(0), problem.live.any(0), atol=1e-6)
        else:
            assert max(problem.utilization(shares).max(), shares.sum(0).max()) <= 1 + 1e-6
