"""The `harp` executable: what belongs to a whole process, and so not in the library."""

import os
import sys
import warnings

import platformdirs

from harp_jax.cli.main import main

_CACHE_BYTES = 500_000_000


def run() -> int:
    # Compiling takes most of a small job's time. JAX reads these when it is imported.
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(platformdirs.user_cache_path("harp_jax") / "compiled"),
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(_CACHE_BYTES),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    os.environ.update(settings | os.environ)
    # JAX then compiles as if it had no cache.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    # A terminal that cannot show a node's name must not cost the user the result.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    return main()
