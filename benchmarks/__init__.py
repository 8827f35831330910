"""Speed and memory. Run each from the repository root as `python -m benchmarks.NAME`."""

import os

# What is timed must not come from an earlier run.
os.environ.setdefault("HARP_JAX_CACHE", "off")
