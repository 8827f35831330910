import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest

import harp_jax as harp


@pytest.fixture(scope="module")
def problem():
    """A demand of 6 from a to b, over a link of capacity 1 or two links of capacity 2."""
    graph = nx.DiGraph([("a", "b", {"capacity": 1}), "ac", "cb"])
    network = harp.Network.from_networkx(graph, default_capacity=2)
    table = harp.build_table(harp.Tunnels.from_paths(network, ["ab", "acb"]))
    return harp.Problem.create(table, jnp.asarray(network.capacities), jnp.array([6.0]))


def test_mlu_in_closed_form(problem):
    shares = harp.MLU.feasible(problem, jnp.array([[1.0], [2.0]]))
    assert harp.MLU.value(problem, shares) == pytest.approx(2)
    assert harp.MLU.bound(problem, jnp.array([5.0, 5, 0])) == pytest.approx(2)


def test_max_flow_in_closed_form(problem):
    shares = harp.MAX_FLOW.feasible(problem, jnp.ones((2, 1)))
    np.testing.assert_allclose(shares, [[1 / 6], [2 / 6]], 1e-6)
    assert harp.MAX_FLOW.value(problem, shares) == pytest.approx(0.5)
    assert harp.MAX_FLOW.bound(problem, jnp.array([1.0, 1, 0])) == pytest.approx(0.5)


def test_a_broken_model_never_gets_a_good_loss(problem):
    some, none = jnp.full((2, 1), 1e-3), jnp.zeros((2, 1))
    assert harp.MAX_FLOW.loss(problem, some) < harp.MAX_FLOW.loss(problem, none) < np.inf
    assert np.isnan(harp.MLU.loss(problem, none * np.nan))
    assert np.isnan(harp.MAX_FLOW.loss(problem, none * np.nan))
