"""Several devices and processes give what one does, and everything lowers for accelerators."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from cases import audit, optimum, random_demands, random_network

import harp_jax as harp
from harp_jax import backends
from harp_jax.compilation import CachedJit, forget_programs
from harp_jax.models.registry import CONFIGS
from harp_jax.solution import Batch
from harp_jax.solvers import driver
from harp_jax.training.config import Optimizer
from harp_jax.training.step import Trainer, TrainState

ON_CPU = {"JAX_PLATFORMS": "cpu"}
COLLECTIVES = "all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter"


def task():
    network = random_network(3, 14, 9)
    return harp.find_tunnels(network, 3), random_demands(0, network, 12) / 3


def on_devices(count, function, *arguments):
    code = f"import test_devices; test_devices.{function.__name__}(*{arguments!r})"
    environment = os.environ | ON_CPU | {"JAX_NUM_CPU_DEVICES": str(count)}
    subprocess.run(
        [sys.executable, "-c", code], check=True, cwd=Path(__file__).parent, env=environment
    )


def largest_exchange(function):
    """The most numbers in any array that crosses devices in a compiled function's programs."""
    lines = [x for program in function.programs.values() for x in program.as_text().splitlines()]
    results = [x[1] for line in lines if (x := re.search(f"= (.*) ({COLLECTIVES})\\(", line))]
    shapes = re.findall(r"\[([\d,]*)\]", " ".join(results))
    return max((np.prod([int(x) for x in shape.split(",") if x]) for shape in shapes), default=0)


def check_sharding():
    tunnels, series = task()
    network, matrix = tunnels.network, series[0]
    capacities = network.capacities * (np.arange(network.num_links) != 5)
    for method, objective in [("auto", "mlu"), ("pdhg", "max_flow"), ("harp", "mlu")]:
        given = (
            harp.pack([tunnels])[0] if method == "harp" else tunnels
        )  # As evaluations give them.
        routers = [harp.Router(network, given, method, objective, shard=x) for x in (False, True)]
        whole, sharded = (router.route(matrix, capacities=capacities) for router in routers)
        audit(sharded.to_dict(), network, matrix, capacities)
        assert sharded.value == pytest.approx(whole.value, rel=1e-4)
        np.testing.assert_allclose(sharded.splits, whole.splits, atol=5e-3)
        assert sharded.bound == pytest.approx(optimum(tunnels, matrix, objective, capacities), 1e-3)
    table = routers[1].packed.table
    assert {x.data.shape for x in table.hops.addressable_shards} == {(3, table.shape[1] // 3)}
    for function in (driver._begin, driver._advance):
        assert largest_exchange(function) == table.num_links < table.shape[1] // 3


def test_a_sharded_solve_matches_an_unsharded_one_and_only_link_values_cross_devices():
    on_devices(3, check_sharding)


def evaluate_and_sweep():
    tunnels, series = task()
    network = tunnels.network
    router = harp.Router(network, tunnels, "pdhg")
    scores = harp.evaluate([router, harp.Router(network, tunnels, "harp")], series).scores
    failures = harp.single_failures(network)
    outcomes = harp.sweep_failures(router, router.route(series[0]), failures, rule=None)
    effects = [(*x.after, *x.rerouted) for x in sorted(outcomes, key=lambda x: x.failure.name)]
    return np.concatenate([*(x.values for x in scores), np.ravel(effects)])


def save_spread_results(path):
    used, original = set(), Batch.map

    def spy(batch, *arguments):
        used.add((batch.capacities is not None, batch.mesh and batch.mesh.size))
        return original(batch, *arguments)

    Batch.map = spy
    np.save(path, evaluate_and_sweep())
    assert used >= {(False, 2), (True, 2)}
    assert largest_exchange(driver._advance) == 0


def test_evaluations_and_sweeps_spread_over_devices_with_the_same_results(tmp_path):
    on_devices(2, save_spread_results, str(tmp_path / "spread.npy"))
    np.testing.assert_allclose(np.load(tmp_path / "spread.npy"), evaluate_and_sweep(), 1e-3)


TRAIN = "train --topology=sndlib/pdh --demands=gravity --num_matrices=32 --k=2 --model=dote"
TRAIN += " --window=0 --hidden_layers=1 --batch_size=5 --validate_every=2 --learning_rate=1e-3"


@pytest.fixture
def launch(tmp_path):
    """Runs a script of `launch/`. Stand-ins for `srun` and `gcloud` start it on this machine."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    programs = {
        "harp": f'exec {sys.executable} -c "import harp_jax; exit(harp_jax.main())" "$@"',
        "srun": f"""
            export SLURM_JOB_ID=1 SLURM_STEP_NODELIST=127.0.0.1 SLURM_NTASKS=2 SLURM_LOCALID=0
            export JAX_COORDINATOR_PORT={port} JAX_COORDINATOR_BIND_ADDRESS=127.0.0.1:{port}
            (SLURM_PROCID=1 "${{@:2}}" $SECOND_TASK; echo "status $?") &
            SLURM_PROCID=0 "${{@:2}}"; echo "status $?"; wait""",
        "gcloud": 'harp() { printf "%s\\n" "$@"; }; eval "${8#--command=}"',
    }
    for name, code in programs.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{code}")
        (tmp_path / name).chmod(0o755)

    def run(script, *arguments, **more):
        environment = os.environ | ON_CPU | {"PATH": f"{tmp_path}:{os.environ['PATH']}"} | more
        command = [Path(__file__).parents[1] / "launch" / script, *arguments]
        pipes = {"stderr": subprocess.STDOUT, "text": True}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, timeout=200, **pipes)

    return run


def test_two_processes_resume_and_train_as_one_does(tmp_path, launch):
    for name, steps in [("one", 2), ("two", 2), ("one", 6)]:
        assert harp.main([*TRAIN.split(), f"--steps={steps}", f"--workdir={tmp_path / name}"]) == 0
    start = harp.load_model(tmp_path / "two")[1]
    printed = launch("one_machine.sh", "2", *TRAIN.split()[1:], "--steps=6", "--workdir=two")
    assert printed.count("resumed from step 2") == 1
    one, two = (harp.load_model(tmp_path / name)[1] for name in ("one", "two"))
    for before, alone, together in zip(*map(jax.tree.leaves, (start, one, two)), strict=True):
        assert np.linalg.norm(together - alone) < 1e-2 * np.linalg.norm(alone - before)
    one, two = (
        np.loadtxt(tmp_path / x / "metrics.csv", delimiter=",", skiprows=1) for x in ("one", "two")
    )
    np.testing.assert_allclose(two[:, :5], one[:, :5], 1e-4)


def test_slurm_tasks_need_no_shared_folder_and_are_all_refused_if_their_data_differ(
    tmp_path, launch
):
    flags = *TRAIN.split()[1:], "--steps=2", "--workdir=first"
    assert launch("slurm.sh", *flags, SECOND_TASK="--workdir=second").count("status 0") == 2
    assert [(tmp_path / x).exists() for x in ("first/model.npz", "second")] == [True, False]
    printed = launch("slurm.sh", *flags, SECOND_TASK="--scale=2")
    assert printed.count("the processes have different demands") == printed.count("status 2") == 2


def test_flags_reach_a_pods_shell_as_they_were_typed(launch):
    flag = "--workdir=a b;$(echo c)'*"
    assert launch("tpu_pod.sh", "pod", "zone", flag).splitlines() == [
        "train",
        "--distributed",
        flag,
    ]


@pytest.fixture(scope="module")
def _accelerator_code():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "tpu")
        forget_programs()
        yield
    forget_programs()


def lower(function, *arguments):
    """An accelerator's default keeps three digits of a product, so each must ask for all."""
    exported = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(*arguments)
    products = re.findall(r"stablehlo\.dot_general.*", exported.mlir_module())
    assert [x for x in products if "HIGHEST" not in x] == []
    return exported


@pytest.mark.usefixtures("_accelerator_code")
@pytest.mark.parametrize("preset", ["transfer", "paper", "flowattune", "teal", "dote"])
def test_each_model_and_its_training_step_lower_for_cuda_and_tpu(preset):
    tunnels, series = task()
    objective = "max_flow" if preset in ("flowattune", "teal") else "mlu"
    sizes = {"layers": 2} if objective == "max_flow" else {}
    model = CONFIGS[preset](objective, **sizes).fitted_to(tunnels)
    periods = [harp.Period.whole(tunnels, series)]
    source = harp.Recorded(periods, periods).looking_back(model.memory)
    optimizer, params = (
        Optimizer(model, harp.TrainConfig(model).plan(12)),
        model.weight_shapes(),
    )
    state = jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype),
        TrainState(params, jax.eval_shape(optimizer.init, params)),
    )
    trainer, (packed,) = (
        Trainer(model, optimizer, source.buckets[0], jax.devices()[:1]),
        source.buckets[0],
    )
    examples = source.batch(np.random.default_rng(0), 4)[1]
    assert packed.table.users
    assert lower(trainer.step, *trainer.arguments(state, examples)).platforms == ("cuda", "tpu")

    def route(params, layout, table, capacities, demands, past):
        problem = harp.Problem.create(table, capacities, demands).with_demands(demands, past)
        return model.solve(params, model.encode(params, layout, problem), problem).shares

    matrix = jax.tree.map(lambda x: x[0, 0], (examples.seen, examples.past))
    layout = model.layout(tunnels, packed.sizes)
    exported = lower(route, params, layout, packed.table, examples.capacities[0], *matrix)
    assert exported.out_avals[0].shape == packed.table.shape


@pytest.mark.usefixtures("_accelerator_code")
@pytest.mark.parametrize("objective", ["mlu", "max_flow"])
def test_the_solvers_accelerator_code_is_right_and_lowers_for_cuda_and_tpu(objective, monkeypatch):
    prepare, programs = CachedJit._prepare, []

    def lowering(self, key, static, traced):
        lower(lambda *arrays: self.function(*static, *arrays), *traced)
        programs.append(getattr(static[0], "__name__", "") if static else "")
        return prepare(self, key, static, traced)

    monkeypatch.setattr(CachedJit, "_prepare", lowering)
    tunnels, series = task()
    router = harp.Router(tunnels.network, tunnels, objective=objective)
    routing = router.route(series[0])
    routing = router.route(series[1], previous=routing) if objective == "mlu" else routing
    value, _ = audit(routing.to_dict(), tunnels.network, routing.demands)
    assert value == pytest.approx(optimum(tunnels, routing.demands, objective), rel=1e-3)
    assert not backends.on_cpu()
    assert {*programs} >= (
        {"LeastMlu", "Shortening", "Staying"} if objective == "mlu" else {"MostFlow"}
    )
