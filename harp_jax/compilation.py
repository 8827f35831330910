"""Compiles the package's outermost functions, and keeps the result for later runs."""

import contextlib
import functools
import operator
import os
import pickle
import weakref
from collections.abc import Callable, Hashable
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable

from harp_jax import cache
from harp_jax.backends import compiler_options, free_device_bytes
from harp_jax.memory import check_memory
from harp_jax.progress import stage

COMPILING = "Compiling"

# A program for a CPU holds hundreds of memory maps, and Linux ends a process that needs 65,530.
_MOST_MAPS = 40_000
_SIGNATURE = operator.attrgetter("shape", "dtype")
_TRACING_OPTIONS = ("jax_default_matmul_precision", "jax_default_prng_impl", "jax_debug_nans")
_all: weakref.WeakSet["CachedJit"] = weakref.WeakSet()


def outer_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` with the compiler options that suit this package's code."""
    return jax.jit(function, compiler_options=compiler_options(), **options)


class CachedJit:
    """Like `outer_jit`, for a function of arrays that nothing transforms further.

    JAX's own cache is keyed by the traced program, and tracing takes longer than a small job. This
    one is keyed by the package's source and the arguments' shapes. A program that would not fit in
    memory is refused before it runs.
    """

    def __init__(self, function: Callable[..., Any], static: int = 0, donated: Any = ()) -> None:
        """The first `static` arguments are hashable, and not traced."""
        self.function, self._static, self._donated = function, static, donated
        self.programs: dict[Hashable, jax.stages.Compiled] = {}
        _all.add(self)

    def __call__(self, *arguments: Any) -> Any:
        static, traced = arguments[: self._static], arguments[self._static :]
        arrays, structure = jax.tree.flatten(traced)
        key = static, structure, tuple(map(_SIGNATURE, arrays)), _placement(arrays)
        if (program := self.programs.get(key)) is None:
            program = self.programs[key] = self._prepare(key, static, traced)
        return program(*traced)

    @stage(COMPILING)
    def _prepare(self, key: Any, static: Any, traced: Any) -> jax.stages.Compiled:
        @functools.cache
        def lowered() -> jax.stages.Lowered:
            # A new function each time, so that JAX keeps nothing that this has let go of.
            function = functools.partial(self.function, *static)
            return outer_jit(function, donate_argnums=self._donated).lower(*traced)

        with contextlib.suppress(OSError):
            if Path("/proc/self/maps").read_bytes().count(b"\n") > _MOST_MAPS:
                forget_programs()
        entry = None
        if _keeps_programs():
            if all(map(_is_own, (self.function, *static))):
                entry = cache.entry_for(_toolchain(), _name(self.function), key)
            else:
                entry = cache.entry_for(_toolchain(), lowered().as_text(), lowered().out_tree)
        if (program := _load(entry, traced)) is None:
            program = lowered().compile()
            _store(entry, program)
        if (sizes := program.memory_analysis()) is not None:
            check_memory(
                sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes,
                "this computation",
                "use fewer tunnels per pair, a smaller batch, or --method=auto with --shard",
                free_device_bytes(),
            )
        return program


def cached_jit(*, static: int = 0, donated: Any = ()) -> Callable[[Callable[..., Any]], CachedJit]:
    return functools.partial(CachedJit, static=static, donated=donated)


def forget_programs() -> None:
    """Frees all that this process has compiled."""
    for each in _all:
        each.programs.clear()
    jax.clear_caches()


def _placement(arrays: list[Any]) -> Hashable:
    wide, device = jax.enable_x64.value, jax.default_device.value
    if jax.device_count() == 1:
        return wide
    return wide, device, tuple(getattr(x, "committed", False) and x.sharding for x in arrays)


def _is_own(value: Any) -> bool:
    """Whether the package's source and the value's `repr` say all that it does."""
    if isinstance(value, tuple):
        return all(map(_is_own, value))
    if isinstance(value, str | int | float):
        return True
    return value.__module__.startswith("harp_jax.") and "<locals>" not in repr(value)


def _name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__qualname__}"


def _keeps_programs() -> bool:
    """A user who has set up JAX's own cache, or turned it off, gets just that."""
    values = jax.config.values
    is_default = values["jax_enable_compilation_cache"] and not values["jax_compilation_cache_dir"]
    return is_default and jax.device_count() == 1


def _toolchain() -> Hashable:
    """All else that compiled code depends on."""
    from llvmlite import binding

    (device,) = jax.devices()
    return (
        *(metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax", "jraph")),
        *(jax.config.values[name] for name in _TRACING_OPTIONS),
        *(jax.default_backend(), device.device_kind, device.client.platform_version),
        *(binding.get_host_cpu_features().flatten(), os.environ.get("XLA_FLAGS")),
    )


def _load(entry: Path | None, traced: Any) -> jax.stages.Compiled | None:
    if (arrays := cache.load(entry)) is None:
        return None
    code = arrays["code"].tobytes()
    if b"lapack_" in code:  # JAX loads that library only as it lowers a call, and crashes without.
        jax.jit(jax.numpy.linalg.eigh).lower(np.eye(2, dtype=np.float32))
    inputs, outputs = jax.tree.structure((traced, {})), pickle.loads(arrays["outputs"].tobytes())
    try:
        return serialize_executable.deserialize_and_load(code, inputs, outputs)
    except jax.errors.JaxRuntimeError:  # Such as after a change of the GPU's driver.
        return None


def _store(entry: Path | None, program: jax.stages.Compiled) -> None:
    # A user's model may call back into Python, or return types that only its own module knows.
    unfit = ValueError, NotImplementedError, AttributeError, pickle.PicklingError
    if entry is not None:
        with contextlib.suppress(*unfit, jax.errors.JaxRuntimeError):
            code, _, outputs = serialize_executable.serialize(program)
            parts = {"code": code, "outputs": pickle.dumps(outputs)}
            cache.store(entry, {name: np.frombuffer(x, np.uint8) for name, x in parts.items()})
