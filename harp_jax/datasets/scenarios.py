"""Random capacities, failures and traffic for any network, varied so that a model transfers."""

import functools

import numpy as np
from scipy import sparse

from harp_jax.datasets.graphs import cables_of
from harp_jax.tunnels.paths import Tunnels


class Scenarios:
    """Draws problems on one set of tunnels. The network's own capacities are not used."""

    def __init__(self, tunnels: Tunnels) -> None:
        self.tunnels = tunnels
        _, self._cables = cables_of(tunnels.network)

    def draw(self, random: np.random.Generator, *, fitted: bool) -> tuple[np.ndarray, np.ndarray]:
        """Returns [links] capacities and [pairs] demands, which keep the typical link about full.

        In half of the draws, some links are down or have lost part of their capacity.

        Args:
            random: The source of all that varies.
            fitted: Whether capacities follow the loads of some routing. Many links are then near
                the maximum, which is the hard case.
        """
        capacities = self._capacities(random)
        demands = self._demands(random, capacities)
        if fitted:
            capacities = self._fitted(random, demands)
        filling = (self._crossings @ (1 / capacities)).reshape(self.tunnels.hops.shape)
        loads = self._loads(demands, np.divide(1, filling**3, 0 * filling, where=filling > 0))
        demands /= np.exp(np.average(np.log(loads / capacities + 1e-30), weights=loads))
        if random.random() < 0.6:
            # Where a link that nothing can avoid sets the optimum, almost any routing reaches it.
            spare = random.uniform(1.1, 1.5) if fitted else random.uniform(0.5, 1.5)
            capacities = np.maximum(capacities, spare * (demands @ self._unavoidable))
        if random.random() < 0.5:
            for link in random.integers(len(capacities), size=random.geometric(0.7)):
                left = random.choice([0, random.uniform(0.1, 0.5)])
                capacities[self._cables == self._cables[link]] *= left
        return capacities, demands

    @functools.cached_property
    def _crossings(self) -> sparse.csr_array:
        """[pairs * K, links] 1 where a tunnel crosses a link."""
        hops = self.tunnels.hops
        links = self.tunnels.links_of(hops > 0)
        rows = (np.ones(len(links), np.float32), links, np.append(0, np.cumsum(hops)))
        return sparse.csr_array(rows, (hops.size, self.tunnels.network.num_links))

    @functools.cached_property
    def _unavoidable(self) -> sparse.csr_array:
        """[pairs, links] True where all of a pair's tunnels cross a link."""
        present = self.tunnels.hops > 0
        even = (present / present.sum(1, keepdims=True)).ravel()
        rows = (even, np.arange(present.size), self.tunnels.k * np.arange(len(present) + 1))
        return sparse.csr_array(rows) @ self._crossings > 1 - 1e-6

    def _loads(self, demands: np.ndarray, weights: np.ndarray) -> np.ndarray:
        weights = weights * (self.tunnels.hops > 0)
        return (weights * (demands / weights.sum(1))[:, None]).ravel() @ self._crossings

    def _capacities(self, random: np.random.Generator) -> np.ndarray:
        network, count = self.tunnels.network, self._cables.max() + 1
        match random.integers(4):
            case 0:
                return np.ones(network.num_links)
            case 1:
                return random.lognormal(0, random.uniform(0.2, 1.5), count)[self._cables]
            case 2:
                tiers = random.choice([2, 4, 10]) ** np.arange(random.integers(2, 5), dtype=float)
                odds = random.dirichlet(np.ones(len(tiers)))
                return random.choice(tiers, count, p=odds)[self._cables]
        degrees = np.bincount(network.sources, minlength=network.num_nodes)
        core = np.minimum(degrees[network.sources], degrees[network.targets])
        noise = random.normal(0, 0.5, count)[self._cables]
        return 4.0 ** np.round(random.uniform(0.5, 1.5) * np.log(np.maximum(core, 1)) + noise)

    def _demands(self, random: np.random.Generator, capacities: np.ndarray) -> np.ndarray:
        """A gravity model, from even to very skewed, at times sparse or with a few elephants."""
        network, count = self.tunnels.network, self.tunnels.num_pairs
        size, (sources, targets) = network.num_nodes, self.tunnels.pairs.T
        sites, pairs = 1.5 * random.random(), 2.5 * random.random() ** 2
        weights = np.bincount(network.sources, capacities, size) ** random.choice([0, 0.5, 1])
        weights *= random.lognormal(0, sites, size)
        sent, received = weights * random.lognormal(0, sites / 2, (2, size))
        demands = sent[sources] * received[targets] * random.lognormal(0, pairs, count)
        if random.random() < 0.15:
            demands[random.integers(count, size=1 + count // 50)] *= random.uniform(5, 50)
        if random.random() < 0.15:
            demands[random.choice(count, int(count * random.uniform(0, 0.9)), replace=False)] = 0
        return demands

    def _fitted(self, random: np.random.Generator, demands: np.ndarray) -> np.ndarray:
        hops = self.tunnels.hops
        weights = random.uniform(0.01, 1, hops.shape) ** 3
        weights *= np.maximum(hops, 1.0) ** -random.choice([0, 0, 4])
        loads = self._loads(demands, weights)
        if random.random() < 0.3:
            loads = np.bincount(self._cables, loads)[self._cables]
        spread = random.choice([0.1, 0.1, 0.3])
        noise = random.uniform(1 - spread, 1 + spread, len(loads))
        return np.maximum(loads, 1e-4 * loads.max()) * noise
