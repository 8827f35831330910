"""Turns the flags on methods into routers."""

from collections.abc import Sequence
from typing import Any

from absl import flags

from harp_jax.errors import InputError
from harp_jax.models.registry import method_names
from harp_jax.options import check_choice, check_limits
from harp_jax.router import Router
from harp_jax.tunnels.packing import Packed
from harp_jax.tunnels.paths import Tunnels


def check_routing_flags(values: flags.FlagValues, methods: Sequence[str]) -> None:
    for method in methods:
        check_choice("method", method, method_names())
    check_limits(values.gap, values.max_iterations, values.time_limit, values.slots)
    if values.slots and set(methods) == {"ecmp"}:
        raise InputError("ecmp splits equally, and takes no weights; leave --slots out")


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
