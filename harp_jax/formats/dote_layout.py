"""The files of DOTE's authors: .nnet links, .hist matrices and tunnels.txt. Nodes are numbers."""

import math
import re
from collections.abc import Iterator

import numpy as np

from harp_jax.errors import InputError
from harp_jax.files import PathLike, read_text
from harp_jax.formats.listing import Listing, both_ways
from harp_jax.formats.traffic import Traffic, by_node_number
from harp_jax.network import ListedLink, Network, check_node_count

TUNNEL_LINE = re.compile(r"(\d+) (\d+):([\d, -]*)")


def list_nnet(path: PathLike) -> Listing:
    links: list[ListedLink] = []
    for number, line in _lines(path):
        if not (match := re.fullmatch(r"(\d{1,9}) *, *(\d{1,9}) *,([^,]+)", line)):
            raise InputError(f"line {number} is incomplete; write it as 0,1,10000000000")
        links.append((int(match[1]), int(match[2]), {"capacity": match[3]}))
    check_node_count(count := 1 + max(int(str(end)) for link in links for end in link[:2]))
    return Listing(list(map(str, range(count))), both_ways(links, unless_listed=True))


def read_hist(path: PathLike, network: Network) -> Traffic:
    """Each line is a flattened matrix."""
    matrices: list[np.ndarray] = []
    for number, line in _lines(path):
        try:
            values = np.array(line.split(), float)
        except ValueError as error:
            raise InputError(f"line {number}: {error}; give numbers") from None
        size = len(matrices[0]) if matrices else math.isqrt(len(values))
        if len(values) != size**2:
            raise InputError(f"line {number} has {len(values):,} numbers; give a whole matrix")
        matrices.append(values.reshape(size, size))
    return by_node_number(np.array(matrices), network)


def dote_paths(path: PathLike) -> Iterator[list[str]]:
    for number, line in _lines(path):
        match = TUNNEL_LINE.fullmatch(line)
        paths = [x.strip().split("-") for x in match[3].split(",")] if match else []
        if not match or any((x[0], x[-1]) != (match[1], match[2]) for x in paths):
            raise InputError(f"line {number} is incomplete; write it as 0 2:0-2,0-1-2")
        yield from paths


def _lines(path: PathLike) -> list[tuple[int, str]]:
    lines = enumerate(read_text(path).splitlines(), start=1)
    if not (numbered := [(number, line.strip()) for number, line in lines if line.strip()]):
        raise InputError("the file is empty; give the whole file")
    return numbered
