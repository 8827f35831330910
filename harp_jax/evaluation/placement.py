"""Where to draw each node."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from harp_jax.network import Network

_WORK = 1e8  # Distances to look at, over all steps.


def place_nodes(network: Network) -> np.ndarray:
    """[nodes, 2] Within the unit square, with y down: by coordinates, or else by hops apart."""
    size, ends = network.num_nodes, (network.sources, network.targets)
    links = sparse.csr_array((np.ones(network.num_links), ends), (size, size))
    given = network.positions
    points = _by_hops(links) if given is None else _completed(given, links + links.T)
    points = (points - points.min(0)) / (np.ptp(points, axis=0).max() or 1)
    # Routers in one city share its coordinates.
    _, first, spot = np.unique(points.round(3), axis=0, return_index=True, return_inverse=True)
    angles, crowded = 2.4 * np.arange(size), first[spot] != np.arange(size)
    return points + 0.02 * crowded[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def _completed(given: np.ndarray, links: sparse.csr_array) -> np.ndarray:
    """A node without coordinates goes among its neighbours."""
    known = np.isfinite(given).all(1, keepdims=True)
    middle = given[known[:, 0]].mean(0)
    points, degrees = np.where(known, given, middle), links.sum(1)[:, None]
    for _ in range(50):
        points = np.where(known, points, (links @ points + points) / (degrees + 1))
    on_earth = (abs(points) <= [180, 90]).all()
    return points * [np.cos(np.radians(middle[1])) if on_earth else 1, -1]


def _by_hops(links: sparse.csr_array) -> np.ndarray:
    """Stress majorization, from the principal axes of the distances to a few nodes."""
    hops = csgraph.shortest_path(links, directed=False, unweighted=True).astype(np.float32)
    hops = np.minimum(hops, hops[np.isfinite(hops)].max() + 1)
    random = np.random.default_rng(0)
    squares = hops[:, random.permutation(len(hops))[:50]] ** 2
    squares = squares - squares.mean(0) - squares.mean(1, keepdims=True) + squares.mean()
    axes = np.linalg.svd(squares, full_matrices=False)[0][:, :2]
    points = axes * hops.max() / np.ptp(axes) + random.normal(0, 0.1, axes.shape)
    weights = np.divide(1, hops**2, np.zeros_like(hops), where=hops > 0)
    for _ in range(min(int(_WORK / hops.size), 300)):
        apart = np.hypot(*(axis[:, None] - axis for axis in points.T.astype(np.float32)))
        pushes = weights * hops / np.maximum(apart, 1e-6)
        points = ((weights - pushes) @ points + pushes.sum(1)[:, None] * points) / weights.sum(1)[
            :, None
        ]
    return points
