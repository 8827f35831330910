"""WAN traffic engineering in JAX: near-optimal routings, each with a proof."""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harp_jax.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """Imports the library on first use, so that `harp --help` does not wait for JAX."""
    is_private = name.startswith("_") and name != "__all__"
    if is_private or importlib.util.find_spec(f"{__name__}.{name}"):
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module("harp_jax.api"), name)


def __dir__() -> list[str]:
    return __getattr__("__all__")
