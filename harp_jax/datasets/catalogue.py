"""Which of TopoHub's networks the packaged model may learn from, and which it is judged on."""

import functools
import re
import zlib
from pathlib import Path

import topohub

from harp_jax.formats.topology import read_network
from harp_jax.network import Network

# GEANT (AS 20965), Abilene, germany50 with other German research networks (AS 680), and the
# networks of the sample files that readers are tested on (RNP is AS 1916, and CERNET AS 4538).
_HELD_OUT = re.compile(
    r"geant|abilene|germany|dfn|polska|pdh|rnp|cernet|padi|eunetworks|/(20965|680|1916|4538)$",
    re.IGNORECASE,
)


def split_of(name: str) -> str | None:
    """`train`, `validation` or `test`, the same for all editions of a network; None if held out."""
    if _HELD_OUT.search(name):
        return None
    source, family = name.split("/", 1)
    if source == "backbone":  # These overlap one another.
        return "test"
    if source in ("topozoo", "sndlib"):
        family = family[:4].lower().rstrip("0123456789")
    return {0: "test", 1: "test", 2: "test", 3: "validation"}.get(
        zlib.crc32(family.encode()) % 10, "train"
    )


@functools.cache
def networks_of(split: str) -> dict[str, Network]:
    """By TopoHub name, without the largest backbones."""
    folder = Path(topohub.__file__).parent / "data"
    files = (path for path in folder.rglob("*.json") if path.stat().st_size < 1e6)
    names = sorted(path.relative_to(folder).with_suffix("").as_posix() for path in files)
    return {name: read_network(name) for name in names if split_of(name) == split}


def is_meshed(network: Network) -> bool:
    """A network that is nearly a tree leaves nothing to choose."""
    return network.num_links >= 2.1 * network.num_nodes
