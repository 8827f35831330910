"""What the packaged weights learn from: many networks, with endless generated traffic."""

from typing import NamedTuple, Self

import numpy as np

from harp_jax.datasets.catalogue import is_meshed, networks_of
from harp_jax.datasets.graphs import random_wan
from harp_jax.datasets.scenarios import Scenarios
from harp_jax.datasets.source import Examples, example, joined
from harp_jax.errors import InputError
from harp_jax.network import Network
from harp_jax.objectives import Objective
from harp_jax.progress import stage
from harp_jax.tunnels.packing import pack_alike
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.search import find_tunnels


class _Shape(NamedTuple):
    k: int
    nodes: range
    most_links: int
    edge_nodes: int  # Only so many have traffic, which makes long paths affordable.
    networks: int
    share: float  # Of the training steps.


_SHAPES = (
    _Shape(8, range(6, 25), 112, 24, 120, 0.34),
    _Shape(4, range(20, 49), 224, 40, 120, 0.3),
    _Shape(12, range(16, 71), 288, 30, 80, 0.16),
    _Shape(4, range(60, 161), 576, 64, 80, 0.16),
    _Shape(4, range(150, 401), 1216, 110, 30, 0.04),
)
_RULES = ("resilient", "resilient", "shortest", "shortest", "disjoint")
_FITTED = 0.45
_VALIDATION_NETWORKS, _VALIDATION_DRAWS = 12, 400


class Corpus:
    """Two thirds of the networks are TopoHub's, where it has enough, and the rest are random."""

    matrices: int | None = None

    @stage("Generating")
    def __init__(self, objective: Objective, *, most_nodes: int = 400) -> None:
        self._objective, self.identity = objective, {"topology": f"corpus 1, to {most_nodes} nodes"}
        self._shapes = [shape for shape in _SHAPES if shape.nodes[-1] <= most_nodes] or _SHAPES[:1]
        random = np.random.default_rng(0)
        self.buckets = [
            pack_alike(
                _choose(random, shape, "train", shape.networks)
                + _choose(random, shape, "validation", _VALIDATION_NETWORKS)
            )
            for shape in self._shapes
        ]
        self._scenarios = [[Scenarios(x.tunnels) for x in bucket] for bucket in self.buckets]

    def looking_back(self, memory: int) -> Self:
        if memory:
            raise InputError("the corpus has no series, which this model needs; give a topology")
        return self

    def batch(self, random: np.random.Generator, size: int) -> tuple[int, Examples]:
        shares = np.array([shape.share for shape in self._shapes])
        index = random.choice(len(shares), p=shares / shares.sum())
        members = random.integers(self._shapes[index].networks, size=size)
        return index, self._draw(random, index, members)

    def validation(self) -> list[tuple[int, Examples]]:
        random, draws = np.random.default_rng(0), []
        for index, shape in enumerate(self._shapes):
            turns = np.arange(round(_VALIDATION_DRAWS * shape.share)) % _VALIDATION_NETWORKS
            draws.append((index, self._draw(random, index, shape.networks + turns)))
        return draws

    def _draw(self, random: np.random.Generator, index: int, members: np.ndarray) -> Examples:
        examples = []
        for member in members:
            fitted = random.random() < _FITTED
            capacities, demands = self._scenarios[index][member].draw(random, fitted=fitted)
            if self._objective.may_drop_demand:
                demands *= 0.3 * 25 ** random.random()
            examples.append(example(self.buckets[index], member, capacities, demands[None]))
        return joined(examples)


def _choose(random: np.random.Generator, shape: _Shape, split: str, count: int) -> list[Tunnels]:
    def fits(network: Network) -> bool:
        sized = network.num_nodes in shape.nodes and network.num_links <= shape.most_links
        return sized and is_meshed(network)

    public = list(filter(fits, networks_of(split).values()))
    networks = [public[index] for index in random.permutation(len(public))[: count * 2 // 3]]
    while len(networks) < count:
        networks += filter(fits, [random_wan(random, random.choice(shape.nodes))])
    chosen = []
    for network in networks:
        edge = random.permutation(network.num_nodes) < shape.edge_nodes
        k = shape.k if random.random() < 0.85 else int(random.integers(2, shape.k))
        pairs = np.argwhere(np.outer(edge, edge))
        chosen.append(find_tunnels(network, k, str(random.choice(_RULES)), pairs=pairs))
    return chosen
