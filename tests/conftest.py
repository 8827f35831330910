import gc
import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

# Compiling is most of the tests' time, and these cut it to a third. Newer JAX lacks the second.
# The installed command routes without them, and so does every test if XLA_FLAGS is set.
QUICK = ["--xla_backend_optimization_level=0", "--xla_cpu_use_fusion_emitters=false"]
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK[: 2 if jax.__version_info__ < (0, 11) else 1]))
gc.set_threshold(50_000)  # Tracing makes many objects, and collecting them takes a tenth.
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the public data and golden files in ../shared")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory, worker_id):
    """All workers share one, as many tests compile the same programs."""
    folder = tmp_path_factory.getbasetemp()
    os.environ["HARP_JAX_CACHE"] = str(
        (folder if worker_id == "master" else folder.parent) / "cache"
    )


def pytest_addoption(parser):
    parser.addoption("--instances", type=int, default=200, help="how many hard instances to solve")


def pytest_generate_tests(metafunc):
    if "instance_seeds" in metafunc.fixturenames:
        firsts = range(0, metafunc.config.getoption("instances"), 40)
        metafunc.parametrize("instance_seeds", [range(x, x + 40) for x in firsts], ids=str)
