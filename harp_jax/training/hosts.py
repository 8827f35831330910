"""Lets one process speak for all, after `jax.distributed.initialize`.

Only the first process touches the workdir, so the hosts need no shared file system.
"""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from harp_jax.errors import InputError

Tree = TypeVar("Tree")


def is_first() -> bool:
    return jax.process_index() == 0


def on_first(function: Callable[[], Any]) -> Any:
    """Runs it in the first process. All get its result, through JSON, or its refusal."""
    if jax.process_count() == 1:
        return function()
    try:
        outcome = {"result": function() if is_first() else None}
    except InputError as error:
        outcome = {"refusal": str(error)}
    text = np.frombuffer(json.dumps(outcome).encode(), np.uint8)
    size = int(from_first(np.int32(len(text))))
    outcome = json.loads(from_first(np.resize(text, size)).astype(np.uint8).tobytes())
    if "refusal" in outcome:
        raise InputError(outcome["refusal"])
    return outcome["result"]


def from_first(arrays: Tree) -> Tree:
    """The first process's arrays. The others give some of the same shapes."""
    return arrays if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(arrays)


def check_same(settings: dict[str, Any]) -> None:
    """Hosts with other data or flags would add up gradients of different problems."""
    if jax.process_count() == 1:
        return
    own = json.loads(json.dumps(settings))
    first = on_first(lambda: own)
    differs = [own.get(name) != value for name, value in first.items()]
    anywhere = multihost_utils.process_allgather(np.array(differs)).any(0)
    if names := [name for name, other in zip(first, anywhere, strict=True) if other]:
        raise InputError(
            f"the processes have different {', '.join(names)}; give each the same files and flags"
        )
