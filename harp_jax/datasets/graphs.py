"""Random networks that look like WANs: planar but for a few express links, with long chains."""

import numpy as np
from scipy import spatial
from scipy.sparse import csgraph

from harp_jax.network import Network


def random_links(random: np.random.Generator, places: np.ndarray, count: int) -> np.ndarray:
    """[count, 2] A shortest spanning tree of [nodes, 2] places, then links to near neighbours."""
    distances = spatial.distance.cdist(places, places)
    tree = np.sort(np.stack(csgraph.minimum_spanning_tree(distances).nonzero(), axis=1))
    triangles = np.sort(spatial.Delaunay(places).simplices)
    near = np.unique(triangles[:, [0, 1, 1, 2, 0, 2]].reshape(-1, 2), axis=0)
    express = np.sort(random.choice(len(places), (count // 20, 2)))
    spare = random.permutation(np.concatenate([near, express[express[:, 0] < express[:, 1]]]))
    return np.array(list(dict.fromkeys(map(tuple, np.concatenate([tree, spare])))))[:count]


def two_way(nodes: list[str], links: np.ndarray, capacities: np.ndarray) -> Network:
    """A network with each of these [links, 2] in both directions: first all one way, then back."""
    sources, targets = np.concatenate([links, links[:, ::-1]]).astype(np.int32).T.copy()
    return Network(tuple(nodes), sources, targets, np.tile(capacities.astype(float), 2))


def random_wan(random: np.random.Generator, size: int) -> Network:
    """Its links all have capacity 1, and its mean degree is between 2.2 and 4."""
    links = random_links(random, random.random((size, 2)), int(size * (1.1 + random.random() ** 2)))
    return two_way([f"n{node}" for node in range(size)], links, np.ones(len(links)))


def cables_of(network: Network) -> tuple[np.ndarray, np.ndarray]:
    """Both directions of a link are one cable. Returns [2, cables] ends, and each link's cable."""
    ends = np.sort([network.sources, network.targets], axis=0)
    ends, cables = np.unique(ends, axis=1, return_inverse=True)
    return ends, cables.ravel()
