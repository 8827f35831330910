"""Series that look like measurements: a daily cycle, noise that lingers, and perhaps bursts."""

import numpy as np

from harp_jax import spilling
from harp_jax.errors import InputError
from harp_jax.network import Network, check_length
from harp_jax.options import TRAFFIC_KINDS, check_choice
from harp_jax.progress import report, stage
from harp_jax.traffic.generators import gravity_weights, sized

_SWING = 0.4  # Of the daily cycle, over the mean.
_PEAK_HOUR, _TIME_ZONES = 20, 4
_SITE_NOISE, _PAIR_NOISE, _NOISE_HOURS = 0.1, 0.2, 1
_ELEPHANTS, _ELEPHANT_SIZE = 0.1, 20
_BURSTS_A_DAY, _BURST_HOURS, _BURST_TAIL, _LARGEST_BURST = 1, 0.5, 1.5, 30


@stage("Generating")
def daily_series(
    network: Network, kind: str, count: int, *, interval: float = 15, seed: int = 0
) -> np.ndarray:
    """[count, nodes, nodes] Traffic from midnight on. A longer series begins with a shorter one.

    Args:
        network: On its shortest paths, traffic without bursts fills about a tenth of all capacity.
        kind: Under `gravity`, a pair's mean follows the capacity at both ends. Under `bimodal`, a
            tenth of the pairs are 20 times the others. `bursty` is gravity in which each pair has
            about one burst a day, of heavy-tailed height.
        count: How many matrices.
        interval: The minutes from one to the next.
        seed: With the nodes' names, but not their order, it determines the series.
    """
    check_choice("kind of traffic", kind, TRAFFIC_KINDS)
    size, random, hours = network.num_nodes, np.random.default_rng(seed), interval / 60
    check_length(count, size, least=1)
    if not 1 / 60 <= interval <= 10_080:
        raise InputError(f"the interval is {interval}; give minutes, from a second to a week")
    by_name = np.ix_(network.name_ranks, network.name_ranks)
    if kind == "bimodal":
        weights = np.where(random.random((size, size)) < _ELEPHANTS, _ELEPHANT_SIZE, 1)[by_name]
    else:
        weights = gravity_weights(network)
    mean = sized(network, weights)
    peaks = _PEAK_HOUR + _TIME_ZONES * (random.random((size, 1)) - 0.5)

    def shock() -> np.ndarray:
        sites = random.normal(size=(size, 1)) + random.normal(size=(1, size))
        return _SITE_NOISE * sites + _PAIR_NOISE * random.normal(size=(size, size))

    noise, bursts, memory = shock(), np.ones((size, size)), np.exp(-hours / _NOISE_HOURS)
    series = spilling.zeros((count, size, size), np.float32)
    for time, matrix in enumerate(series):
        noise = memory * noise + np.sqrt(1 - memory**2) * shock()
        if kind == "bursty":
            chance = random.random(bursts.shape)
            bursts[chance > np.exp(-hours / _BURST_HOURS)] = 1
            begin = chance < -np.expm1(-_BURSTS_A_DAY * hours / 24)
            heights = 2 * (1 + random.pareto(_BURST_TAIL, begin.sum()))
            bursts[begin] = np.minimum(heights, _LARGEST_BURST)
        cycle = 1 + _SWING * np.cos(2 * np.pi * (time * hours - peaks) / 24)
        jitter = np.exp(noise - _SITE_NOISE**2 - _PAIR_NOISE**2 / 2)
        matrix[:] = mean * (cycle * jitter * bursts)[by_name]
        report(f"{time / count:.0%}")
    return series
