"""The models that checkpoints, routers and the command know by name."""

from typing import TypeVar

from harp_jax.errors import InputError
from harp_jax.models.base import ModelConfig
from harp_jax.models.dote import DoteConfig
from harp_jax.models.flow_gnn import FlowAttuneConfig, TealConfig
from harp_jax.models.harp import HarpConfig
from harp_jax.models.transfer import TransferConfig
from harp_jax.options import METHODS, PRESETS, SOLVERS

Config = TypeVar("Config", bound=type[ModelConfig])

# By preset. A model's first preset is its default.
CONFIGS: dict[str, type[ModelConfig]] = {
    config.preset: config
    for config in (TransferConfig, HarpConfig, FlowAttuneConfig, TealConfig, DoteConfig)
}


def register_model(config: Config) -> Config:
    """A class decorator, after which your model trains and routes under its `name`."""
    if {config.name, config.preset} & {*METHODS, *PRESETS}:
        raise InputError(f"the name '{config.name}' is taken; give your model another")
    CONFIGS[config.preset] = config
    return config


def model_names() -> list[str]:
    return list(dict.fromkeys(config.name for config in CONFIGS.values()))


def method_names() -> list[str]:
    return [*SOLVERS, *model_names()]
