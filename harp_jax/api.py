"""The public names, which `harp_jax` re-exports."""

from harp_jax.checkpoint import load_model, packaged
from harp_jax.cli.main import main
from harp_jax.datasets.changing import changing_wan, random_backbone
from harp_jax.datasets.corpus import Corpus
from harp_jax.datasets.history import History, Period
from harp_jax.datasets.recorded import Recorded
from harp_jax.errors import InputError
from harp_jax.evaluation.comparison import evaluate, evaluate_periods
from harp_jax.evaluation.insights import growth, under_ecmp, upgrades
from harp_jax.evaluation.sweep import sweep_failures
from harp_jax.evaluation.sweep_report import write_sweep
from harp_jax.failures import capacities_after, failure_of, link_pairs, reconnected, single_failures
from harp_jax.formats.demands import read_demands
from harp_jax.formats.history import read_history, write_history
from harp_jax.formats.risk_groups import read_risk_groups
from harp_jax.formats.routing_file import write_routing
from harp_jax.formats.saved_routing import read_routing
from harp_jax.formats.topology import read_network
from harp_jax.formats.tunnel_list import read_tunnels
from harp_jax.models.base import ModelConfig, Output, Recipe
from harp_jax.models.dote import Dote, DoteConfig
from harp_jax.models.flow_gnn import FlowAttuneConfig, FlowGnn, TealConfig
from harp_jax.models.harp import (
    Harp,
    HarpConfig,
    build_layout,
    init_weights,
    model_problem,
)
from harp_jax.models.layers import softmax_shares
from harp_jax.models.registry import register_model
from harp_jax.models.transfer import TransferConfig, TransferHarp
from harp_jax.network import Network
from harp_jax.objectives import MAX_FLOW, MLU
from harp_jax.plans import Plan
from harp_jax.problem import Problem, link_values, pair_demands
from harp_jax.router import Router
from harp_jax.routing import Routing, Routings
from harp_jax.solvers.admm import admm, rounded
from harp_jax.solvers.programs import solve
from harp_jax.traffic.daily import daily_series
from harp_jax.traffic.generators import gravity, ones
from harp_jax.traffic.mixtures import with_mixtures
from harp_jax.traffic.predictors import forecast
from harp_jax.training.config import TrainConfig
from harp_jax.training.loop import train, train_on
from harp_jax.tunnels.building import build_table
from harp_jax.tunnels.crossings import build_crossings
from harp_jax.tunnels.operators import bottleneck, cost, loads, peak
from harp_jax.tunnels.packing import pack
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.search import find_tunnels
from harp_jax.tunnels.table import Table

__all__ = [
    "MAX_FLOW",
    "MLU",
    "Corpus",
    "Dote",
    "DoteConfig",
    "FlowAttuneConfig",
    "FlowGnn",
    "Harp",
    "HarpConfig",
    "History",
    "InputError",
    "ModelConfig",
    "Network",
    "Output",
    "Period",
    "Plan",
    "Problem",
    "Recipe",
    "Recorded",
    "Router",
    "Routing",
    "Routings",
    "Table",
    "TealConfig",
    "TrainConfig",
    "TransferConfig",
    "TransferHarp",
    "Tunnels",
    "admm",
    "bottleneck",
    "build_crossings",
    "build_layout",
    "build_table",
    "capacities_after",
    "changing_wan",
    "cost",
    "daily_series",
    "evaluate",
    "evaluate_periods",
    "failure_of",
    "find_tunnels",
    "forecast",
    "gravity",
    "growth",
    "init_weights",
    "link_pairs",
    "link_values",
    "load_model",
    "loads",
    "main",
    "model_problem",
    "ones",
    "pack",
    "packaged",
    "pair_demands",
    "peak",
    "random_backbone",
    "read_demands",
    "read_history",
    "read_network",
    "read_risk_groups",
    "read_routing",
    "read_tunnels",
    "reconnected",
    "register_model",
    "rounded",
    "single_failures",
    "softmax_shares",
    "solve",
    "sweep_failures",
    "train",
    "train_on",
    "under_ecmp",
    "upgrades",
    "with_mixtures",
    "write_history",
    "write_routing",
    "write_sweep",
]
