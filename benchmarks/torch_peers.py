"""Hands a case to one of the authors' models, which run in an environment of their own."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import harp_jax as harp


def run_peer(python: str, module: str, checkout: str, tunnels: harp.Tunnels, **arrays: Any) -> Any:
    """The JSON that the module prints last."""
    network, table = tunnels.network, tunnels.padded()
    table = np.where(table[..., :1] < 0, table[:, :1], table)  # They need K for each pair.
    with tempfile.TemporaryDirectory() as folder:
        case = Path(folder, "case.npz")
        np.savez(case, table=table, ends=[network.sources, network.targets], **arrays)
        del table
        printed = subprocess.check_output([python, "-m", f"benchmarks.{module}", checkout, case])
    return json.loads(printed.splitlines()[-1])
