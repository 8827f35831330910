"""Every model through training, `Router` and the command."""

import csv
import dataclasses
import json
from pathlib import Path

import jax
import networkx as nx
import numpy as np
import pytest
from cases import audit, optimum, random_demands

import harp_jax as harp
from harp_jax.checkpoint import save_model
from harp_jax.cli.main import main
from harp_jax.training import loop

INPUTS = ["--topology=net.json", "--demands=demands.npz", "--k=3"]
RUNS = {
    "attune": "--model=flowattune --objective=max_flow --layers=2 --headroom --steps=150",
    "coma": "--model=teal --learning=coma --layers=2 --steps=400 --learning_rate=0.02",
    "dote": "--model=dote --window=3 --hidden_layers=1 --steps=1500",
}


def wheel(order=range(5)):
    graph = nx.empty_graph(order)
    graph.add_edges_from(
        (a, b, {"capacity": 1 + 9 * ((a + b) % 2)}) for a, b in nx.wheel_graph(5).edges
    )
    return graph


NETWORK = harp.Network.from_networkx(wheel())
TUNNELS = harp.find_tunnels(NETWORK, 3)
# Two patterns take turns, so the next matrix follows from the last.
SERIES = np.tile(3 * random_demands(0, NETWORK, 2) ** 0.5, (32, 1, 1))
SERIES *= random_demands(1, NETWORK, 64) ** 0.02


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "net.json").write_text(json.dumps(nx.node_link_data(wheel(), edges="links")))
    np.savez(folder / "demands.npz", demands=SERIES)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, flags in RUNS.items():
            assert main(["train", *INPUTS, *flags.split(), f"--workdir={name}"]) == 0
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def untrained(config, tunnels=TUNNELS):
    config = config.fitted_to(tunnels)
    Path("untrained").mkdir(exist_ok=True)
    save_model("untrained", config, jax.jit(config.init)(jax.random.key(0)))
    return harp.Router(tunnels.network, tunnels, objective=config.objective, checkpoint="untrained")


@pytest.mark.parametrize(("name", "within"), [("attune", 0.08), ("coma", 0.3), ("dote", 0.05)])
def test_each_way_of_training_nears_the_optimum(name, within):
    objective = harp.load_model(name)[0].objective
    router = harp.Router(NETWORK, TUNNELS, objective=objective, checkpoint=name)
    values = router.route(SERIES[56:], history=SERIES[:56]).value
    optima = np.array([optimum(TUNNELS, matrix, objective) for matrix in SERIES[56:]])
    even = router.replay(
        dataclasses.replace(router.route(SERIES[1], history=SERIES[:1]), splits=np.ones((20, 3))),
        SERIES[56],
    )
    assert abs(values / optima - 1).mean() < within < abs(even.value / optima[0] - 1)


@pytest.mark.parametrize(
    "config",
    [
        harp.FlowAttuneConfig("mlu", layers=1, heads=2, self_loops=False, headroom=True),
        harp.TealConfig("max_flow", layers=2),
        harp.DoteConfig("max_flow", window=0),
    ],
    ids=lambda config: config.name,
)
def test_every_output_is_feasible_and_no_unit_changes_it(config):
    router, random = untrained(config), np.random.default_rng(0)
    for seed in range(25):
        demands = random_demands(seed, NETWORK) ** random.choice([1, 8]) * bool(seed)
        demands *= random.random(demands.shape) < random.choice([0.2, 1])
        capacities = 1e4 ** random.random(16) * (random.random(16) > random.choice([0, 0.3, 1]))
        routing = router.route(demands, capacities=capacities)
        audit(routing.to_dict(), NETWORK, demands, capacities)
        other = router.route(demands * 2.0**70, capacities=capacities * 2.0**70)
        np.testing.assert_allclose(other.splits, routing.splits, atol=1e-6)


def test_dote_routes_from_the_past_alone_and_a_stack_slides_its_window():
    router = harp.Router(NETWORK, TUNNELS, "dote", checkpoint="dote")
    series = random_demands(5, NETWORK, 80)
    stack = router.route(series[2:], history=series[:2])
    for time in (2, 3, 65, 66, 79):  # A batch ends after 64.
        past = series[[max(time - back, 0) for back in (3, 2, 1)]]
        alone = router.route(np.ones((5, 5)), history=past)
        np.testing.assert_allclose(stack[time - 2].splits, alone.splits, atol=1e-5)
    assert abs(stack[0].splits - stack[1].splits).max() > 0.1
    with pytest.raises(harp.InputError, match="the 3 matrices before"):
        router.route(series[0])


def test_dote_moves_dead_tunnels_shares_to_live_ones_in_proportion():
    router, failed = untrained(harp.DoteConfig(window=0)), harp.capacities_after(NETWORK, ["0:1"])
    kept = router.route(SERIES[0]).splits * TUNNELS.live(failed)
    assert kept.sum(1).min() < 0.9
    after = router.route(SERIES[0], capacities=failed).splits
    np.testing.assert_allclose(after, kept / kept.sum(1, keepdims=True), atol=1e-6)


def test_dote_does_not_depend_on_the_order_of_a_files_nodes():
    order = [3, 0, 4, 2, 1]
    tunnels = harp.find_tunnels(harp.Network.from_networkx(wheel(order)), 3)
    series = SERIES[:4, order][:, :, order]
    values = [
        harp.Router(x.network, x, checkpoint="dote").route(y[3], history=y[:3]).value
        for x, y in [(TUNNELS, SERIES), (tunnels, series)]
    ]
    assert values[0] == pytest.approx(values[1])


def test_a_model_routes_alike_when_packed_with_more_tunnels_a_pair():
    packed = harp.pack([TUNNELS, harp.find_tunnels(harp.read_network("sndlib/polska"), 4)])[0]
    assert packed.sizes.k == 4
    routers = (
        harp.Router(NETWORK, x, None, "max_flow", checkpoint="attune") for x in (TUNNELS, packed)
    )
    np.testing.assert_allclose(*(router.route(SERIES[0]).splits for router in routers), atol=1e-4)


def test_one_command_compares_several_checkpoints_with_quality_and_time(capsys):
    flags = ["--method=dote,teal,highs", "--checkpoint=coma,dote", "--split=all", "--out=all.csv"]
    assert main(["evaluate", *INPUTS, *flags]) == 0
    rows = list(csv.DictReader(Path("all.csv").read_text().splitlines()))
    assert [(x["method"], x["snapshot"]) for x in rows[::63]] == [
        (method, "1") for method in ("dote", "teal", "highs")
    ]
    assert all(float(row["seconds"]) > 0 for row in rows)
    assert Path("all.time.png").read_bytes().startswith(b"\x89PNG")
    for row in rows[20], rows[90]:
        checkpoint = {"dote": "dote", "teal": "coma"}[row["method"]]
        flags = [f"--checkpoint={checkpoint}", f"--snapshot={row['snapshot']}", "--out=one.json"]
        assert main(["route", *INPUTS, *flags]) == 0
        document = json.loads(Path("one.json").read_text())
        assert (document["method"], document["value"]) == (
            row["method"],
            pytest.approx(float(row["value"]), rel=1e-5),
        )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("route --checkpoint=coma --k=2", "coma: this teal model is for 3 tunnels a pair, not 2"),
        ("route --checkpoint=dote --k=4", "give --k=3"),
        ("route --checkpoint=dote --topology=sndlib/polska --demands=ones", "another network"),
        ("route --checkpoint=dote --snapshot=0", "a later --snapshot"),
        ("route --checkpoint=dote --method=teal", "holds a dote model, not teal"),
        ("route --method=flowattune", "harp train --model=flowattune"),
        ("route --method=magic", "no method 'magic'"),
        ("evaluate --checkpoint=dote --checkpoint=coma --method=teal", "add it to --method"),
        ("train --workdir=new --model=teal --heads=2", "give --model=flowattune"),
        ("train --workdir=new --model=teal --preset=paper", "HARP's variants"),
        ("train --workdir=new --checkpoint=coma --k=2", "for 3 tunnels"),
        ("train --workdir=new --model=dote --steps=1 --epochs=1", "one of them"),
        ("train --workdir=coma --model=dote", "this run has --model=teal"),
    ],
)
def test_a_checkpoint_that_cannot_serve_is_refused(capsys, flags, message):
    command, *flags = flags.split()
    assert main([command, *INPUTS, *flags]) == 2
    assert message in capsys.readouterr().err
    assert not Path("new").exists()


def test_coma_runs_by_epochs_until_validation_settles_and_then_stays_done(tmp_path, monkeypatch):
    class Scripted:
        """Validation improves for 15 epochs."""

        calls = 0

        def __init__(self, *_):
            pass

        def update(self, state, examples):
            assert examples.seen.shape[:2] == (1, 20)
            return state, None

        def scores(self, *_):
            Scripted.calls += 1
            return np.array([max(15 - Scripted.calls, 0.0)])

    monkeypatch.setattr(loop, "Trainer", Scripted)
    config = harp.TrainConfig(harp.TealConfig(layers=1, learning="coma"))
    assert config.plan(48)[:4] == (3_000, 20, 1e-4, 3)
    assert harp.train(config, TUNNELS, SERIES, tmp_path)[:3] == (0, 3 * 34, 3 * 15)
    assert harp.train(config, TUNNELS, SERIES, tmp_path)[:2] == (3 * 34, 3 * 34)


def test_training_shows_dote_the_matrices_before_each_and_never_a_later_one():
    series = np.arange(1, 9)[:, None, None] * np.ones((8, 5, 5))
    period = harp.Period.whole(TUNNELS, series)
    source = harp.Recorded([period], [period._replace(times=range(6, 7))]).looking_back(3)
    examples = source.batch(np.random.default_rng(0), 99)[1]
    seen, past = (np.rint(10 * x[0, ..., 0]) for x in (examples.seen, examples.past))
    assert set(seen) == set(range(2, 9))
    np.testing.assert_array_equal(past, np.maximum(seen[:, None] - [3, 2, 1], 1))
    np.testing.assert_allclose(10 * source.validation()[0][1].past[0, 0, :, 0], [4, 5, 6], 1e-6)


def test_a_built_in_name_cannot_be_registered_again():
    with pytest.raises(harp.InputError, match="'teal' is taken"):
        harp.register_model(harp.TealConfig)
