"""Turns the flags on methods into routers."""

from typing import Any

from absl import flags

from harp_jax.router import Router
from harp_jax.tunnels.packing import Packed
from harp_jax.tunnels.paths import Tunnels


def build_router(
    values: flags.FlagValues,
    tunnels: Tunnels | Packed,
    method: str | None,
    checkpoint: Any,
    **options: Any,
) -> Router:
    return Router(
        tunnels.network,
        tunnels,
        method,
        values.objective,
        values.gap,
        options.pop("prefer", values.prefer),
        checkpoint,
        None if method == "ecmp" else values.slots,
        max_iterations=values.max_iterations,
        time_limit=values.time_limit,
        forecasts=values.predictor is not None,
        shard=values.shard,
        **options,
    )
