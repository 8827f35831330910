import dataclasses
import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from cases import audit, optimum, random_demands

import harp_jax as harp
from harp_jax.compilation import forget_programs
from harp_jax.training import loop
from harp_jax.training.journal import Step
from harp_jax.training.soap import scale_by_soap

SMALL = harp.HarpConfig(gcn_layers=2, attention_layers=1)
CONFIG = harp.TrainConfig(SMALL, steps=900, batch_size=6, validate_every=60)


def task():
    graph = nx.wheel_graph(5)
    for (a, b), link in graph.edges.items():
        link["capacity"] = 1 + 9 * ((a + b) % 2)
    network = harp.Network.from_networkx(graph)
    return harp.find_tunnels(network, 3), 3 * random_demands(0, network, 64) ** 0.25


def flat_weights(workdir):
    return np.concatenate([x.ravel() for x in jax.tree.leaves(harp.load_model(workdir)[1])])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    return workdir, harp.train(CONFIG, *task(), workdir)


def test_training_nears_the_optimum_on_unseen_matrices(trained):
    tunnels, series = task()
    routings = harp.Router(tunnels.network, tunnels, checkpoint=trained[0]).route(series[56:])
    optima = [optimum(tunnels, matrix, "mlu") for matrix in series[56:]]
    assert np.median(routings.value / optima) < 1.05
    np.testing.assert_allclose(routings.bound, optima, 1e-3)
    audit(routings[0].to_dict(), tunnels.network, series[56])


def test_the_kept_model_is_the_one_that_validation_scored(trained):
    tunnels, series = task()
    values = harp.Router(tunnels.network, tunnels, checkpoint=trained[0]).route(series[48:56]).value
    assert np.exp(np.log(values).mean()) == pytest.approx(trained[1].best_value, rel=1e-4)


def test_a_later_worse_model_does_not_replace_the_best(tmp_path, monkeypatch):
    def scripted(config, plan, source, state, done, devices):
        for number, loss in enumerate([3.0, 1.0, np.nan, 2.0], start=1):
            params = jax.tree.map(lambda x, n=number: 0 * x + n, state.params)
            yield Step(number, state._replace(params=params), None, loss)

    monkeypatch.setattr(loop, "_run", scripted)
    assert harp.train(CONFIG, *task(), tmp_path).best_step == 2
    assert (flat_weights(tmp_path) == 2).all()


def test_training_for_max_flow_nears_its_optimum(tmp_path):
    tunnels, series = task()
    model = dataclasses.replace(SMALL, objective="max_flow")
    harp.train(dataclasses.replace(CONFIG, model=model), tunnels, series, tmp_path)
    router = harp.Router(tunnels.network, tunnels, objective="max_flow", checkpoint=tmp_path)
    optima = [optimum(tunnels, matrix, "max_flow") for matrix in series[56:]]
    assert np.median(router.route(series[56:]).value / optima) > 0.9


def test_an_interrupted_run_resumes_exactly_and_never_reads_the_test_split(
    trained, tmp_path, monkeypatch
):
    tunnels, series = task()
    series[56:] *= np.arange(5)[:, None]
    run = loop._run

    def interrupted(*arguments):
        for result in run(*arguments):
            if result.number == 70:
                raise KeyboardInterrupt
            yield result

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_run", interrupted)
        harp.train(CONFIG, tunnels, series, tmp_path)
    assert harp.train(CONFIG, tunnels, series, tmp_path).resumed_from == 60
    np.testing.assert_allclose(flat_weights(tmp_path), flat_weights(trained[0]), atol=1e-6)


def test_another_run_cannot_overwrite_a_workdir(trained):
    tunnels, series = task()
    before = flat_weights(trained[0])
    with pytest.raises(harp.InputError, match="other seed, demands"):
        harp.train(dataclasses.replace(CONFIG, seed=1), tunnels, 2 * series, trained[0])
    np.testing.assert_array_equal(flat_weights(trained[0]), before)


def test_a_model_encodes_again_only_for_new_capacities(trained, monkeypatch):
    from harp_jax.models import inference

    calls, encode = [], inference._encode
    monkeypatch.setattr(inference, "_encode", lambda *x: calls.append(x) or encode(*x))
    tunnels, series = task()
    network = tunnels.network
    router = harp.Router(network, tunnels, checkpoint=trained[0])
    failed = harp.capacities_after(network, ["0:1"])
    for matrix, capacities in zip(
        series, [None, network.capacities, failed, failed.copy()], strict=False
    ):
        routing = router.route(matrix, capacities=capacities)
    assert len(calls) == 2
    audit(routing.to_dict(), network, series[3], failed)


def test_auto_refines_a_models_answer(trained):
    tunnels, series = task()
    router = harp.Router(tunnels.network, tunnels, "auto", checkpoint=trained[0])
    assert router.route(series[-1]).gap <= 1e-3


def save_three_steps(path):
    """Plain descent, as Adam would blow rounding errors in tiny gradients up to whole steps."""
    import optax

    from harp_jax.training.step import Trainer, TrainState

    tunnels, series = task()
    optimizer, params = optax.sgd(0.1), harp.init_weights(SMALL, jax.random.key(0))
    fixed = harp.Period.whole(tunnels, series)
    varying = fixed._replace(capacities=fixed.capacities + np.arange(64)[:, None] / 9)
    changes = []
    for period in (fixed, varying):
        source = harp.Recorded([period], [period])
        for devices in (jax.devices()[:1], jax.devices()):
            state = TrainState(params, optimizer.init(params))
            trainer = Trainer(SMALL, optimizer, source.buckets[0], devices)
            for seed in range(3):
                state, _ = trainer.update(state, source.batch(np.random.default_rng(seed), 6)[1])
            moved = jax.tree.map(np.subtract, state.params, params)
            changes.append(np.concatenate([x.ravel() for x in jax.tree.leaves(moved)]))
    np.savez(path, one=changes[::2], four=changes[1::2], devices=jax.device_count())


def test_four_devices_train_as_one_does(tmp_path):
    code = f"import test_training; test_training.save_three_steps({str(tmp_path / 'out.npz')!r})"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    subprocess.run(
        [sys.executable, "-c", code], check=True, cwd=Path(__file__).parent, env=environment
    )
    with np.load(tmp_path / "out.npz") as saved:
        one, four, devices = saved["one"], saved["four"], saved["devices"]
    assert devices == 4
    assert np.abs(one).max(1).min() > 1e-3
    np.testing.assert_allclose(four, one, atol=1e-6)


def test_a_workdir_of_the_first_release_routes_as_it_did_and_resumes(tmp_path):
    stored = Path(__file__).parent / "stored/workdir_1"
    (tunnels, _), workdir = task(), shutil.copytree(stored, tmp_path / "run")
    with np.load(stored / "expected.npz") as expected:
        series, splits = expected["series"], expected["splits"]
    routing = harp.Router(tunnels.network, tunnels, checkpoint=workdir).route(series[-1])
    np.testing.assert_allclose(routing.splits, splits, atol=1e-5)
    config = dataclasses.replace(CONFIG, steps=20, learning_rate=0.02)
    assert harp.train(config, tunnels, series, workdir)[:2] == (20, 20)


def test_soap_does_not_depend_on_the_basis_of_a_layers_inputs():
    """Adam does, which is why it is slow on correlated features."""
    random, soap = np.random.default_rng(0), scale_by_soap()
    rotation = np.linalg.qr(random.normal(size=(3, 3)))[0]
    gradient, results = random.normal(size=(3, 3)), []
    for basis in (np.eye(3), rotation):
        updates, _ = soap.update(jnp.asarray(gradient @ basis), soap.init(jnp.zeros((3, 3))))
        results.append(np.asarray(updates) @ basis.T)
    left, _, right = np.linalg.svd(gradient)
    # Off its diagonal the first rotated gradient is rounding noise, so compare the diagonal.
    for result in results:
        np.testing.assert_allclose(np.diag(left.T @ result @ right.T), 1, atol=1e-3)


def test_soap_stays_finite_when_a_features_gradient_dies_away():
    soap = scale_by_soap()
    gradients = np.random.default_rng(0).normal(size=(400, 6, 5)).astype(np.float32)
    gradients[:, :3] *= np.geomspace(1, 1e-30, 400, dtype=np.float32)[:, None, None]
    _, updates = jax.lax.scan(
        lambda s, g: soap.update(g, s)[::-1], soap.init(gradients[0]), gradients
    )
    assert np.isfinite(updates).all()
    assert 0.05 < np.abs(updates[-1]).max() < 5


def test_the_code_for_accelerators_gives_the_same_answers(trained, tmp_path, monkeypatch):
    """It differs in its batches and barriers, all of which a CPU can run too."""
    tunnels, series = task()

    def results(workdir):
        config = dataclasses.replace(CONFIG, steps=2, learning_rate=1e-4)
        routers = [
            harp.Router(tunnels.network, tunnels, x, checkpoint=trained[0])
            for x in ("harp", "auto")
        ]
        values = [router.route(series[:3]).value for router in routers]
        return np.append(values, harp.train(config, tunnels, series, workdir).best_value)

    expected = results(tmp_path / "cpu")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    forget_programs()
    try:
        np.testing.assert_allclose(results(tmp_path / "gpu"), expected, 1e-3)
    finally:
        forget_programs()


def test_a_finished_run_frees_its_compiled_step(tmp_path):
    """Each holds thousands of memory maps, and the process crashes when they run out."""
    config, counts = harp.TrainConfig(harp.DoteConfig(window=0, hidden_layers=1), steps=1), []
    for run in range(3):
        harp.train(config, *task(), tmp_path / str(run))
        gc.collect()
        counts.append(len(jax.devices()[0].client.live_executables()))
    assert counts[2] <= counts[1]
