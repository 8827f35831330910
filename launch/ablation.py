"""Trains the transfer preset without each of its additions, and judges it on other networks."""

import sys

from absl import flags

import harp_jax as harp
from harp_jax.cli.main import run_module
from harp_jax.objectives import BY_NAME
from harp_jax.options import ADDITIONS, check_choice
from launch import experiment, unseen

VARIANTS = {
    "whole": {},
    **{f"no_{name}": {"without": (name,)} for name in ADDITIONS},
    "no_gcn": {"gcn_layers": 0},
}
_MOST_IN_TRAINING = 24  # Nodes. Larger networks would take most of the time.


def define_flags(values: flags.FlagValues) -> None:
    experiment.define_flags(values, "transfer")
    for name, default in {"steps": 1_000, "batch_size": 8, "validate_every": 1_000}.items():
        values.set_default(name, default)
    flags.DEFINE_list("variants", list(VARIANTS), "Which to train.", flag_values=values)
    flags.DEFINE_integer(
        "most_nodes", 48, "Of the networks that judge.", lower_bound=20, flag_values=values
    )


def run(values: flags.FlagValues) -> None:
    values.from_scratch, models = True, {}
    corpus = harp.Corpus(BY_NAME[values.objective], most_nodes=_MOST_IN_TRAINING)
    for name in values.variants:
        check_choice("variant", name, VARIANTS)
        models[name], _ = experiment.fit(values, name, corpus, **VARIANTS[name])
    periods = unseen.problems(
        values, "validation", networks=20, most_nodes=values.most_nodes, draws=20
    )
    experiment.publish(values, "ablation", experiment.compare(values, periods, models))


if __name__ == "__main__":
    sys.exit(run_module(sys.modules[__name__]))
