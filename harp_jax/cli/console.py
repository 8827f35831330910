"""The `harp` executable: what belongs to a whole process, and so not in the library."""

import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from harp_jax.cli.main import INTERRUPTED, main


def run() -> int:
    # A terminal that cannot show a node's name must not cost the user the result.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        # Python hears Ctrl-C only in its main thread, and not while that is inside XLA or HiGHS.
        return ThreadPoolExecutor(1).submit(main).result()
    except KeyboardInterrupt:
        if files := sys.modules.get("harp_jax.files"):
            files.remove_unfinished()
        print(file=sys.stderr, flush=True)
        os._exit(INTERRUPTED)
    finally:
        gc.freeze()  # Searching JAX's objects for cycles at exit takes a quarter of a short run.
