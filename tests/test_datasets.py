import jax
import networkx as nx
import numpy as np
import pytest
from cases import random_graph, random_network
from hypothesis import given, settings
from hypothesis import strategies as st

import harp_jax as harp
from harp_jax.datasets.history import split_periods
from harp_jax.options import PREDICTORS, TRAFFIC_KINDS
from harp_jax.tunnels.table import padded_to

seeds = st.integers(0, 10**6)


@given(seeds, st.integers(2, 40))
def test_predictors_equal_their_definitions(seed, count):
    past = np.random.default_rng(seed).lognormal(0, 2, (count, 5))
    window, smoothed = past[-12:], past[0]
    for matrix in past[1:]:
        smoothed = (smoothed + matrix) / 2
    slope, offset = np.polyfit(np.arange(len(window)), window, 1)
    expected = window.mean(0), smoothed, np.maximum(slope * len(window) + offset, 0)
    for name, values in zip(PREDICTORS, expected, strict=True):
        np.testing.assert_allclose(harp.forecast(past, name), values, atol=1e-6 * past.max())


def test_a_falling_line_is_clipped_and_one_matrix_is_its_own_forecast():
    assert harp.forecast([[5.0], [3.0], [1.0]], "linreg") == [0]
    assert [harp.forecast([[7.0]], name) for name in PREDICTORS] == [[7.0]] * 3


@pytest.mark.parametrize("kind", TRAFFIC_KINDS)
def test_generated_traffic_has_a_daily_cycle_and_ignores_the_order_of_nodes(kind):
    graph = random_graph(0, 12)
    network = harp.Network.from_networkx(graph)
    series = harp.daily_series(network, kind, 7 * 48, interval=30)
    totals = series.sum((1, 2))
    assert np.abs(np.fft.rfft(totals - totals.mean())).argmax() == 7
    assert ((series > 0) == ~np.eye(12, dtype=bool)[None]).all()
    turned = harp.Network.from_links(network.nodes[::-1], graph.to_directed().edges(data=True))
    shorter = harp.daily_series(turned, kind, 5, interval=30)
    np.testing.assert_allclose(shorter[:, ::-1, ::-1], series[:5], 1e-6)


def test_bimodal_traffic_has_two_sizes_and_bursty_traffic_has_peaks():
    network, pairs = random_network(0, 20), ~np.eye(20, dtype=bool)
    gravity, bimodal, bursty = (harp.daily_series(network, x, 500)[:, pairs] for x in TRAFFIC_KINDS)
    means = np.sort(bimodal.mean(0))
    assert (means[1:] / means[:-1]).max() > 10
    peaks = [np.median(x.max(0) / np.median(x, 0)) for x in (gravity, bursty)]
    assert peaks[0] < 3.5 < 4 < peaks[1]


@settings(max_examples=10)
@given(seeds)
def test_a_changing_wan_changes_and_never_strands_traffic(seed):
    history = harp.changing_wan(harp.random_backbone(20, seed=seed), 160, clusters=40, seed=seed)
    network, up, talking = history.network, history.capacities > 0, history.demands.any(2)
    for links, edge in zip(up, talking, strict=True):
        graph = nx.DiGraph(zip(network.sources[links], network.targets[links], strict=True))
        assert nx.is_strongly_connected(graph)
        assert set(np.flatnonzero(edge)) <= set(graph)
    assert talking.sum(1).min() < 18
    for changes in (np.diff(x.astype(int), axis=0) for x in (up, talking)):
        assert changes.min() == -1 and changes.max() == 1
    assert max(len(set(column)) for column in history.capacities.T) > 2
    periods = history.periods(3)
    assert [time for period in periods for time in period.times] == list(range(160))
    assert len({period.tunnels.links.tobytes() for period in periods}) > 10
    for period in periods:
        demands = history.demands[period.times]
        assert period.tunnels.demands(demands).sum() == pytest.approx(demands.sum(dtype=float))


@pytest.fixture
def saved(tmp_path):
    history = harp.changing_wan(random_network(0, 10, 10), 12, clusters=4)
    harp.write_history(tmp_path / "wan.npz", history)
    return tmp_path / "wan.npz", history


def test_a_history_reads_back_whole(saved):
    read, history = harp.read_history(saved[0]), saved[1]
    assert (read.network.nodes, read.network.links) == (
        history.network.nodes,
        history.network.links,
    )
    np.testing.assert_equal(read.network.attributes, history.network.attributes)
    for name in ("capacities", "demands", "clusters"):
        np.testing.assert_array_equal(getattr(read, name), getattr(history, name))


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("format", lambda x: x + 1, "format 2"),
        ("capacities", lambda x: x - 1, "capacity of link"),
        ("capacities", lambda x: x * np.nan, "is nan"),
        ("capacities", lambda x: x[0], r"\[time, links\]"),
        ("capacities", lambda x: x[1:], "a row for each of 12"),
        ("clusters", lambda x: x[1:], "a row for each of 12"),
        ("link_source", lambda x: x + 5, "indices into"),
        ("link_source", lambda x: 0 * x, "listed twice"),
        ("demands", lambda x: x[:, 1:], "shape"),
    ],
)
def test_a_spoiled_history_is_refused(saved, name, spoil, message):
    with np.load(saved[0]) as file:
        arrays = dict(file)
    np.savez(saved[0], **arrays | {name: spoil(arrays[name])})
    with pytest.raises(harp.InputError, match=f"wan.npz: .*{message}"):
        harp.read_history(saved[0])


def test_packed_networks_share_a_few_shapes_and_keep_their_costs():
    sizes = [5, 6, 8, 9, 11, 40, 44, 50]
    all_tunnels = [harp.find_tunnels(random_network(x, x, x // 3), 3 + x % 2) for x in sizes]
    packed = harp.pack(all_tunnels)
    assert len({x.sizes for x in packed}) == 2
    layouts = [harp.HarpConfig().layout(x.tunnels, x.sizes) for x in packed]
    shapes = [
        (x.table.base.shape, *(g.shape for g in y.blocks.groups))
        for x, y in zip(packed, layouts, strict=True)
    ]
    assert len(set(shapes)) == 2
    for tunnels, each in zip(all_tunnels, packed, strict=True):
        sizes, table = each.sizes, each.table
        prices = np.arange(1.0, tunnels.network.num_links + 1)
        expected = sizes.slots(np.append(prices, 0)[tunnels.padded()].sum(-1))
        np.testing.assert_array_equal(
            jax.jit(harp.cost)(table, padded_to(prices, sizes.links)), expected
        )


def test_training_batches_pair_each_matrix_of_their_split_with_its_forecast():
    periods = []
    for size in (6, 40):
        tunnels = harp.find_tunnels(random_network(size, size, spread=1), 4)
        periods.append(
            harp.Period.whole(tunnels, np.arange(16.0)[:, None, None] + np.zeros((1, size, size)))
        )
    source = harp.Recorded(*split_periods(periods), "movavg")
    batches = [source.batch(np.random.default_rng(seed), 64) for seed in range(8)]
    assert {bucket for bucket, _ in batches} == {0, 1}
    for examples, times in [(batches, range(1, 12)), (source.validation(), range(12, 14))]:
        seen, actual = np.hstack([[x.seen[:, 0, 0], x.actual[:, 0, 0]] for _, x in examples])
        assert set(actual) == set(times)
        np.testing.assert_allclose(seen, (np.maximum(actual - 12, 0) + actual - 1) / 2, 1e-6)


def test_mixtures_hold_the_originals_changes_of_a_tenth_and_convex_mixes():
    originals = np.array([1.0, 2.0])[:, None, None] * np.ones((2, 6, 6))
    series = harp.with_mixtures(originals, 202).reshape(202, -1)
    mixes = np.ptp(series, axis=1) == 0
    assert mixes.sum() == 102
    assert (series[mixes].min(), series[mixes].max()) == (1, 2)
    assert len(np.unique(series[mixes])) > 30
    changes = series[~mixes] / series[~mixes].mean(1, keepdims=True).round() - 1
    assert 0.099 < abs(changes).max() <= 0.1 + 1e-6
