"""The two ways in which links and tunnels exchange features: Teal's, and graph attention.

A tunnel that is not live takes no part.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import jraph

from harp_jax.backends import map_batch, unfused
from harp_jax.models.layers import matmul
from harp_jax.problem import Problem, ratio
from harp_jax.tunnels.crossings import Crossings, added, spread
from harp_jax.tunnels.operators import cost, loads, peak

_SLOPE = 0.2  # Of the LeakyReLU in the scores, as in Velickovic et al. (2018).
_ABSENT = -1e30


class Features(NamedTuple):
    links: jax.Array  # [F, E]
    tunnels: jax.Array  # [F, K, P], or for attention [F, chunks, places]


def convolve(problem: Problem, features: Features) -> Features:
    """Sums over neighbours, each term over the root of both degrees. There are no self-loops."""
    table, live = problem.table, problem.live.astype(features.links.dtype)
    per_link = ratio(1, jnp.sqrt(loads(table, live)))
    per_tunnel = ratio(live, jnp.sqrt(table.hops.astype(live.dtype)))
    return Features(
        map_batch(lambda x: per_link * loads(table, per_tunnel * x), features.tunnels),
        map_batch(lambda x: per_tunnel * cost(table, per_link * x), features.links),
    )


def attend(
    problem: Problem, crossings: Crossings, features: Features, weight: jax.Array, self_loops: bool
) -> Features:
    """Each node's mean of its neighbours, weighted by the softmax of their scores.

    Node `i` scores `j` as `LeakyReLU(weight[0] . features[i] + weight[1] . features[j])`.
    """
    (width, *shape), live = features.tunnels.shape, crossings.dealt(problem.live)
    tunnels = features.tunnels.reshape(width, -1)
    link_asks, link_offers = matmul(weight, features.links)
    tunnel_asks, tunnel_offers = matmul(weight, tunnels).reshape(2, *shape)
    link_own, tunnel_own = (
        _score(asks + offers) if self_loops else jnp.full_like(asks, _ABSENT)
        for asks, offers in [(link_asks, link_offers), (tunnel_asks, tunnel_offers)]
    )
    # The score rises with the offer, so a tunnel's highest is found along its segments.
    least = link_offers.min()
    highest = crossings.dealt(peak(problem.table, jax.lax.stop_gradient(link_offers - least)))
    tunnel_top = jnp.maximum(_score(tunnel_asks + highest + least), tunnel_own)
    tunnel_top = jax.lax.stop_gradient(tunnel_top)
    link_rows, tunnel_rows = _rows(features.links), _rows(tunnels).reshape(*shape, -1)

    @jax.checkpoint
    def in_chunk(
        links: jax.Array, places: jax.Array, rows: jax.Array, *numbers: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        asks, offers, top = (spread(x, places) for x in numbers)
        weights = jnp.exp(jnp.minimum(_score(asks + link_offers[links][:, None]) - top, 1))
        to_tunnels = added(weights[..., None] * link_rows[links][:, None], places, len(rows))
        scores = _score(link_asks[links][:, None] + offers)
        run_top = jax.lax.stop_gradient(scores.max(1))
        weights = jnp.exp(scores - run_top[:, None])
        return to_tunnels, (weights[..., None] * spread(rows, places)).sum(1), run_top

    to_tunnels, to_runs, run_top = map_batch(
        in_chunk,
        crossings.links,
        crossings.tunnels,
        jnp.where(live[..., None], tunnel_rows, 0),
        tunnel_asks,
        jnp.where(live, tunnel_offers, _ABSENT),
        tunnel_top,
    )
    runs, run_top = crossings.links.ravel(), run_top.ravel()
    link_top = jnp.maximum(jraph.segment_max(run_top, runs, len(link_own)), link_own)
    link_top = jax.lax.stop_gradient(link_top)
    to_runs = jnp.exp(run_top - link_top[runs])[:, None] * to_runs.reshape(len(runs), -1)
    to_links = jraph.segment_sum(to_runs, runs, len(link_own))
    if self_loops:
        to_links += jnp.exp(link_own - link_top)[:, None] * link_rows
        to_tunnels += jnp.exp(tunnel_own - tunnel_top)[..., None] * tunnel_rows
    return Features(_means(to_links, width), _means(to_tunnels, width))


def _score(x: jax.Array) -> jax.Array:
    return jnp.maximum(x, _SLOPE * x)


def _rows(features: jax.Array) -> jax.Array:
    """[F, items] -> [items, over F] Ones add up the weights, and fill the vector lanes."""
    width = len(features)
    return jnp.pad(features.T, [(0, 0), (0, 4 - width % 4)], constant_values=1)


def _means(sums: jax.Array, width: int) -> jax.Array:
    columns = unfused(sums.reshape(-1, sums.shape[-1]).T)
    means = columns[:width] * ratio(1, columns[width : width + 1])
    return means.reshape(width, *sums.shape[:-1])
