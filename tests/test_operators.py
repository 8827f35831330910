import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import random_network
from hypothesis import given
from hypothesis import strategies as st

from harp_jax.problem import Problem, link_values
from harp_jax.tunnels.building import build_table
from harp_jax.tunnels.operators import bottleneck, cost, loads, peak
from harp_jax.tunnels.search import find_tunnels
from harp_jax.tunnels.table import padded_to

CASES = [(2, 0, 1, "shortest"), (9, 6, 3, "disjoint"), (45, 9, 4, "resilient")]
cases, seeds = st.sampled_from(CASES), st.integers(0, 10**6)


@functools.cache
def prepared(case):
    """The tunnels, their table, and the oracle: the padded table as [hops, K, P]."""
    size, extra_links, k, rule = case
    tunnels = find_tunnels(random_network(size, size, extra_links), k, rule)
    table = build_table(tunnels)
    return tunnels, table, padded_to(tunnels.padded().T, table.shape[1], -1)


def on_tunnels(padded, values):
    return jnp.where(padded >= 0, values[padded], 0)


def padded_loads(padded, size, flows):
    return jnp.zeros(size).at[padded].add(jnp.where(padded >= 0, flows[None], 0))


@functools.partial(jax.jit, static_argnums=0)
def value_and_gradient(operator, table, values, weights):
    result, pull_back = jax.vjp(lambda values: operator(table, values), values)
    return result, pull_back(weights)[0]


def worst_value(table, values):
    return bottleneck(table, values).value


def test_the_largest_case_is_cut_more_than_once():
    assert len(prepared(CASES[-1])[1].cuts) > 1


@pytest.mark.parametrize(
    ("operator", "oracle"), [(cost, jnp.sum), (peak, jnp.max), (worst_value, jnp.max)]
)
@given(cases, seeds)
def test_folds_equal_the_padded_table(operator, oracle, case, seed):
    _, table, padded = prepared(case)
    random = np.random.default_rng(seed)
    values = jnp.asarray(1 + random.permutation(table.num_links) / 7)
    weights = jnp.asarray(random.random(table.shape))
    expected, pull_back = jax.vjp(lambda x: oracle(on_tunnels(padded, x), 0), values)
    result, gradient = value_and_gradient(operator, table, values, weights)
    np.testing.assert_allclose(result, expected, 1e-5)
    np.testing.assert_allclose(gradient, pull_back(weights)[0], 1e-5)


@given(cases, seeds)
def test_loads_equal_the_padded_table(case, seed):
    _, table, padded = prepared(case)
    random = np.random.default_rng(seed)
    flows, weights = (jnp.asarray(random.random(shape)) for shape in (table.shape, table.num_links))
    expected, pull_back = jax.vjp(lambda x: padded_loads(padded, table.num_links, x), flows)
    result, gradient = value_and_gradient(loads, table, flows, weights)
    np.testing.assert_allclose(result, expected, 1e-5)
    np.testing.assert_allclose(gradient, pull_back(weights)[0], 1e-5)


@given(cases, seeds)
def test_priority_decides_between_bottlenecks_that_differ_by_rounding(case, seed):
    _, table, padded = prepared(case)
    random = np.random.default_rng(seed)
    levels, priority = random.integers(3, size=table.num_links), random.permutation(table.num_links)
    values = levels * (1 + 1e-6 * random.random(table.num_links))
    found = jax.jit(bottleneck)(table, values, priority)
    expected = on_tunnels(padded, 1 + levels * table.num_links + priority).argmax(0)
    present = padded[0] >= 0
    np.testing.assert_array_equal(found.position[present], expected[present])


@given(cases, seeds)
def test_a_link_that_is_down_masks_exactly_its_tunnels(case, seed):
    tunnels, table, padded = prepared(case)
    capacities = 1.0 * (np.random.default_rng(seed).random(tunnels.network.num_links) > 0.1)
    problem = jax.jit(Problem.create)(table, link_values(capacities), jnp.ones(table.shape[1]))
    expected = (padded[0] >= 0) & (on_tunnels(padded, 1 - capacities).sum(0) == 0)
    np.testing.assert_array_equal(problem.live, expected)
    np.testing.assert_array_equal(problem.demands, expected.any(0))
    np.testing.assert_array_equal(tunnels.live(capacities), expected.T[: tunnels.num_pairs])


def test_wrong_shapes_are_refused():
    _, table, _ = prepared(CASES[1])
    for operator in (cost, loads, bottleneck):
        with pytest.raises(AssertionError):
            operator(table, jnp.ones(table.num_links + 1))
