"""Jobs that are killed, run out of disk, meet each other, or lose their numbers."""

import csv
import dataclasses
import multiprocessing
import resource
import shutil
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from cases import random_demands, random_network

import harp_jax as harp
from harp_jax.training import journal, loop
from harp_jax.training.step import Trainer, TrainState
from harp_jax.training.workdir import Workdir

MODEL = harp.DoteConfig(window=0, hidden_layers=1)
CONFIG = harp.TrainConfig(MODEL, steps=130, batch_size=2, validate_every=3)
STORED = Path(__file__).parent / "stored"


def task():
    network = random_network(0, 5, 3)
    return harp.find_tunnels(network, 2), random_demands(0, network, 32)


def train(workdir, **changes):
    return harp.train(dataclasses.replace(CONFIG, **changes), *task(), workdir)


def rows(workdir):
    with (workdir / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def contents(workdir):
    """The best weights, the latest weights and optimizer, and the metrics but for the clock."""
    folder = Workdir(workdir, "dote", {})
    config, best = harp.load_model(workdir)
    optimizer = loop.Optimizer(config, CONFIG.plan())
    try:
        state, done = folder.open(TrainState(best, optimizer.init(best)))
    finally:
        folder.close()
    arrays = [np.asarray(x).tolist() for x in jax.tree.leaves((best, state))]
    return arrays, done[:4], [row | {"seconds": ""} for row in rows(workdir)]


@pytest.fixture(scope="module")
def processes():
    """Forks of one process that has done the importing."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["harp_jax.api", "orbax.checkpoint", "tensorboardX"])
    return context


def train_a_little(workdir, pipe):
    """Reports each step, and never gets past the seventh."""
    run = loop._run

    def few(*arguments):
        for count, step in enumerate(run(*arguments)):
            pipe.send(step.number)
            time.sleep(60 * (count == 6))
            yield step

    loop._run = few
    train(workdir)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU adds in no fixed order")
def test_a_job_killed_at_20_random_moments_ends_as_an_unbroken_one(tmp_path, processes):
    began = time.monotonic()
    train(tmp_path / "unbroken")
    each_save = (time.monotonic() - began) / len(rows(tmp_path / "unbroken"))
    random, first_steps = np.random.default_rng(0), []
    for steps, moment in zip(random.integers(7, size=20), random.random(20), strict=True):
        ours, theirs = processes.Pipe()
        job = processes.Process(target=train_a_little, args=(tmp_path / "killed", theirs))
        job.start()
        theirs.close()
        first_steps += [ours.recv() for _ in range(steps)][:1]
        time.sleep(moment * (each_save if steps else 1))
        job.kill()
        job.join()
        assert job.exitcode == -9
    assert first_steps == sorted(first_steps)
    assert 0 < train(tmp_path / "killed").resumed_from < CONFIG.steps
    assert contents(tmp_path / "killed") == contents(tmp_path / "unbroken")


def refusals_on_a_full_disk(folder, pipe):
    tunnels, series = task()
    routing = harp.Router(tunnels.network, tunnels, "ecmp").route(series[0])
    jobs = [(100, harp.write_routing, folder / f"old.{x}", routing) for x in ("json", "csv", "npz")]
    jobs += [(size, lambda: train(folder / "run", steps=9)) for size in (50, 200, 2_000, 15_000)]
    messages = []
    for size, job, *arguments in jobs:
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        with pytest.raises(harp.InputError) as refusal:
            job(*arguments)
        messages.append(str(refusal.value))
    # Where the model does not improve, the checkpoint is the first large file.
    journal.save_model = lambda *_, **__: None
    with pytest.raises(harp.InputError, match="checkpoint cannot be saved") as refusal:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, resource.RLIM_INFINITY))
        train(folder / "run", steps=9)
    pipe.send([*messages, str(refusal.value)])


def test_a_full_disk_leaves_the_last_checkpoint_and_earlier_outputs_whole(tmp_path, processes):
    train(tmp_path / "run", steps=6)
    before, outputs = (
        contents(tmp_path / "run"),
        [tmp_path / f"old.{x}" for x in ("json", "csv", "npz")],
    )
    for path in outputs:
        path.write_text("earlier")
    ours, theirs = processes.Pipe()
    job = processes.Process(target=refusals_on_a_full_disk, args=(tmp_path, theirs))
    job.start()
    job.join()
    assert job.exitcode == 0
    assert all("free some space" in message for message in ours.recv())
    assert [path.read_text() for path in outputs] == ["earlier"] * 3
    assert {*tmp_path.iterdir()} == {*outputs, tmp_path / "run"}
    assert contents(tmp_path / "run")[:2] == before[:2]
    assert train(tmp_path / "run", steps=9)[:2] == (6, 9)
    assert [row["step"] for row in rows(tmp_path / "run")] == ["3", "6", "9"]


def test_a_second_job_is_refused_until_the_first_has_ended(tmp_path, processes, capsys):
    ours, theirs = processes.Pipe()
    job = processes.Process(target=train_a_little, args=(tmp_path, theirs))
    train(tmp_path, steps=3)
    job.start()
    try:
        assert ours.poll(60)
        with pytest.raises(harp.InputError, match="another job is training here"):
            train(tmp_path)
    finally:
        job.kill()
        job.join()
    config = dataclasses.replace(CONFIG, steps=12)
    step = harp.train(config, *task(), tmp_path, progress=True).resumed_from
    assert step >= 3
    assert f"from step {step}\n" in capsys.readouterr().err


def test_a_spoiled_checkpoint_is_named_and_the_one_before_still_serves(tmp_path):
    train(tmp_path, steps=6)
    shutil.rmtree(tmp_path / "state/6/arrays")
    with pytest.raises(harp.InputError, match=r"cannot be read.*the one before"):
        train(tmp_path, steps=9)
    shutil.rmtree(tmp_path / "state/6")
    assert train(tmp_path, steps=9)[:2] == (3, 9)
    shutil.rmtree(tmp_path / "state/6")
    shutil.rmtree(tmp_path / "state/9")
    with pytest.raises(harp.InputError, match="a model that cannot be resumed"):
        train(tmp_path, seed=1)


def test_slow_steps_are_saved_between_validations(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "_LONGEST_UNSAVED", 0)
    train(tmp_path, steps=3)
    assert sorted(x.name for x in (tmp_path / "state").iterdir()) == ["2", "3"]
    assert len(rows(tmp_path)) == 1


def test_metrics_are_what_the_weights_give_and_tensorboard_reads_the_same(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    tunnels, series = task()
    series[:] = series[0]
    config = dataclasses.replace(CONFIG, steps=4, validate_every=1)
    harp.train(config, tunnels, series, tmp_path)
    shutil.rmtree(tmp_path / "state/4")
    time.sleep(1)  # TensorBoard orders its files by the second in their names.
    result = harp.train(config, tunnels, series, tmp_path)
    table = {name: [float(row[name]) for row in rows(tmp_path)] for name in rows(tmp_path)[0]}
    assert table["step"] == [1, 2, 3, 4]
    # With one matrix throughout, a step's loss is the log of the validation before it.
    np.testing.assert_allclose(np.exp(table["loss"][1:]), table["validation"][:-1], 1e-4)
    value = harp.Router(tunnels.network, tunnels, checkpoint=tmp_path).route(series[0]).value
    assert table["validation"][result.best_step - 1] == pytest.approx(value, rel=1e-4)
    events = EventAccumulator(str(tmp_path)).Reload()
    for name in ("loss", "gradient_norm", "validation"):
        assert [x.step for x in events.Scalars(name)] == table["step"]
        np.testing.assert_allclose([x.value for x in events.Scalars(name)], table[name], 1e-6)


@pytest.mark.parametrize("fault", ["gradient", "update", "optimizer state"])
def test_a_step_that_is_not_finite_changes_nothing(fault):
    tunnels, series = task()
    model, period = MODEL.fitted_to(tunnels), harp.Period.whole(tunnels, series)
    source = harp.Recorded([period], [period])
    optimizer = optax.GradientTransformation(
        lambda _: jnp.float32(1),
        lambda gradient, state, _: (
            optax.tree.scale(jnp.inf if fault == "update" else 1, gradient),
            state * (jnp.inf if fault == "optimizer state" else 2),
        ),
    )
    state = TrainState(model.init(jax.random.key(0)), jnp.float32(1))
    _, examples = source.batch(np.random.default_rng(0), 2)
    if fault == "gradient":
        examples.seen[0, 0, 0] = np.inf
    after, measures = Trainer(model, optimizer, source.buckets[0]).update(state, examples)
    assert measures.skipped
    jax.tree.map(np.testing.assert_array_equal, after, state)


def test_a_run_that_can_take_no_step_stops_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "Optimizer", lambda *_: optax.scale(np.inf))
    with pytest.raises(harp.InputError, match="none of the 20 steps"):
        train(tmp_path, steps=40, validate_every=20)
    assert not (tmp_path / "model.npz").exists()


def test_a_stored_state_of_format_2_resumes(tmp_path):
    workdir = shutil.copytree(STORED / "workdir_2", tmp_path / "run")
    with np.load(workdir / "expected.npz") as expected:
        result = harp.train(
            dataclasses.replace(CONFIG, steps=6), task()[0], expected["series"], workdir
        )
        assert result[:2] == (3, 6)
        assert result.best_value == pytest.approx(expected["value"], rel=1e-4)
