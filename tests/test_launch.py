"""The experiments. Training has its own tests, so here it keeps the first weights."""

import collections
import csv
import importlib
from pathlib import Path

import jax
import numpy as np
import pytest

import harp_jax as harp
from harp_jax.checkpoint import save_model
from harp_jax.cli.main import run_module
from harp_jax.training.loop import TrainResult

TINY = ["--gcn_layers=1", "--attention_layers=1", "--rau_steps=1"]
POLSKA = [f"--flagfile={Path(__file__).parents[1] / 'launch/smoke.cfg'}", "--test_matrices=1"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    runs = {}

    def untrained(config, source, workdir, progress):
        workdir.mkdir(parents=True, exist_ok=True)
        model, plan = config.model.fitted_to(source.buckets[0][0].tunnels), config.plan(1)
        save_model(workdir, model, first_weights(model, jax.random.key(0)))
        runs[str(workdir.relative_to(tmp_path))] = config, source
        return TrainResult(0, 0, 0, plan.batch_size + plan.learning_rate)

    def run(name, *flags, report=None):
        module, report = importlib.import_module(f"launch.{name}"), report or name
        assert run_module(module, [*flags, f"--workdir={tmp_path}"]) == 0
        assert (tmp_path / f"{report}.cdf.png").read_bytes().startswith(b"\x89PNG")
        with (tmp_path / f"{report}.csv").open() as file:
            return runs, list(csv.DictReader(file)), (tmp_path / f"{report}.txt").read_text()

    monkeypatch.setattr(harp, "train_on", untrained)
    return run


first_weights = jax.jit(harp.init_weights, static_argnums=0)


def test_the_search_covers_the_free_axes_and_ranks_by_validation(run):
    runs, _, table = run("search", *POLSKA, *TINY)
    assert len({x.plan() for x, _ in runs.values()}) == 8
    assert table.split("Validation")[1].splitlines()[1].endswith("1-1-1-0.001-32")


def test_the_ablation_of_the_rau_changes_nothing_else(run):
    runs, rows, _ = run("no_rau", *POLSKA, *TINY)
    assert [x.model for x, _ in runs.values()] == [
        harp.HarpConfig("mlu", 1, 1, 2, x) for x in (1, 0)
    ]
    assert [row["method"] for row in rows] == ["with RAU", "without RAU"]


def test_shuffled_tunnels_give_the_same_values(run):
    from launch.shuffled import shuffled

    values = [float(row["value"]) for row in run("shuffled", *POLSKA, *TINY)[1]]
    assert values[2:] == pytest.approx(values[:2], rel=1e-4)
    tunnels = harp.find_tunnels(harp.read_network("sndlib/polska"), 4)
    other = shuffled(tunnels, np.random.default_rng(0))
    assert (other.starts != tunnels.starts).mean() > 0.5


def test_failures_cover_every_link_or_the_partial_ones_asked_for(run):
    _, rows, _ = run("failures", *POLSKA, "--notrain")
    assert len({row["case"] for row in rows}) == 18
    assert len({row["optimum"] for row in rows}) > 9
    runs, rows, _ = run("failures", *POLSKA, *TINY, "--partial=3", report="partial_failures")
    assert (list(runs), len(rows)) == (["intact"], 6)
    assert all(0.1 <= float(row["case"].split("=")[1]) <= 0.5 for row in rows)


def test_each_predictor_gets_its_own_model(run):
    runs, rows, _ = run("forecasts", *POLSKA, report="linreg")
    assert all(source.identity["predictor"] == name for name, (_, source) in runs.items())
    assert (len(runs), [row["method"] for row in rows]) == (3, ["fine-tuned", "packaged", "highs"])


def test_clusters_are_judged_only_after_those_that_they_learn_from(run, tmp_path):
    history = harp.changing_wan(harp.random_backbone(8), 28, clusters=7)
    harp.write_history(tmp_path / "wan.npz", history)
    runs, rows, _ = run("clusters", f"--topology={tmp_path / 'wan.npz'}", "--k=2", *TINY)
    networks = {name: len(source.buckets[0]) for name, (_, source) in runs.items()}
    assert networks == {"ABC": 6, "A": 1, "B": 1, "C": 1}
    assert {row["snapshot"] for row in rows} == {"24", "25", "26", "27"}


def test_baselines_are_tuned_on_their_grids_and_moved_by_what_they_do_not_model(run, tmp_path):
    flags = *POLSKA, *TINY, "--layers=1", "--partial=2"
    runs, same, _ = run("baselines", *flags, "--seed=0", report="unchanged")
    tried = collections.Counter(name.split("/")[0] for name in runs)
    assert tried == {"harp": 8 + 1, "dote": 12 + 1, "teal": 12 + 6 + 1}
    for name, unmoved in {
        "shuffled": [True, False, False, True],
        "transposed": [True, False, True, True],
    }.items():
        rows = csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines())
        changes = [
            float(x["value"]) / float(y["value"]) - 1 for x, y in zip(rows, same, strict=True)
        ]
        assert [abs(change) < 1e-5 for change in changes] == unmoved
    assert (tmp_path / "partial_failures.cases.png").read_bytes().startswith(b"\x89PNG")


def test_flowattune_splits_its_mixtures_as_published_and_reports_each_seed(run):
    flags = "--default_capacity=100", "--load=2", "--layers=1", "--seeds=2"
    runs, rows, table = run("flowattune", *POLSKA, *flags, report="mixtures")
    assert {name: (x.seed, data.matrices) for name, (x, data) in runs.items()} == {
        f"{name}-{seed}": (seed, 724) for name in ("flowattune", "teal") for seed in (0, 1)
    }
    assert runs["teal-0"][1].validation()[0][1].seen.shape[1] == 156
    values = {row["method"]: float(row["value"]) for row in rows}
    assert values["teal #0"] != values["teal, before ADMM #0"]
    ours, teal = values["flowattune #0"], values["teal #0"]
    assert f"{(ours - teal) / (float(rows[0]['optimum']) - teal):.1%}" in table


def test_unseen_networks_are_overloaded_under_max_flow(run):
    flags = ["--networks=2", "--most_nodes=21", "--k=2", "--objective=max_flow"]
    _, rows, _ = run("unseen", *flags, report="unseen_max_flow")
    assert ["fitted" in row["case"] for row in rows] == [False, True]
    assert all(float(row["optimum"]) < 1 and float(row["ratio"]) > 0.98 for row in rows)
