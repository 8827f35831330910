"""Tunnels from paths that are listed by name. There may be millions, so this works on arrays."""

import array
import collections
import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from harp_jax.errors import InputError
from harp_jax.files import naming
from harp_jax.network import MAX_NODES, Network, check_node_count
from harp_jax.options import MAX_K
from harp_jax.tunnels.paths import Tunnels, check_size, run_starts


class PathList:
    """Paths end to end, with each name stored once. Names count as the text that they print as."""

    def __init__(self, paths: Iterable[Sequence[Hashable]] = ()) -> None:
        self._numbers: dict[Hashable, int] = collections.defaultdict(itertools.count().__next__)
        self._nodes, self._sizes = array.array("i"), array.array("i")
        for path in paths:
            self.add(path)

    def add(self, path: Sequence[Hashable]) -> int:
        """Returns the path's index."""
        self._nodes.fromlist([self._numbers[name] for name in path])
        self._sizes.append(len(path))
        return len(self._sizes) - 1

    def own_network(self) -> Network:
        """The nodes and links that the paths use."""
        names = list(dict.fromkeys(map(str, self._numbers)))
        check_node_count(len(names))
        used = np.zeros((len(names),) * 2, bool)
        used[self._hops(self._indices({name: index for index, name in enumerate(names)}))] = True
        links = ((names[a], names[b], {"capacity": 1}) for a, b in np.argwhere(used).tolist())
        return Network.from_links(names, links)

    def tunnels(self, network: Network, metric: str = "hops") -> tuple[Tunnels, np.ndarray]:
        """Also returns each path's place in the flattened slots. A repeated path counts once."""
        if not self._sizes:
            raise InputError("no paths are listed; give at least one")
        nodes, sizes = self._indices(network.node_indices), np.asarray(self._sizes)
        firsts, hops = run_starts(sizes), sizes - 1
        self._refuse_first(network, hops < 1)
        # The last row and column are for unknown nodes.
        link_at = np.full((network.num_nodes + 1,) * 2, -1, np.int32)
        link_at[network.sources, network.targets] = np.arange(network.num_links)
        links, starts = link_at[self._hops(nodes)], run_starts(hops)
        self._refuse_first(network, (np.minimum.reduceat(links, starts) < 0) | _loops(nodes, sizes))

        # As with segments, a sum of random codes names a path.
        codes = np.random.default_rng(0).integers(2**64, size=network.num_links, dtype=np.uint64)
        distinct, same_as = _in_order_of_appearance(np.add.reduceat(codes[links], starts))
        ends = np.stack([nodes[firsts], nodes[firsts + hops]], axis=1).astype(int)[distinct]
        leaders, rows = _in_order_of_appearance(ends @ [network.num_nodes, 1])
        counts = np.bincount(rows)
        if (k := int(counts.max())) > MAX_K:
            raise InputError(f"one pair has {k} paths; list at most {MAX_K} for each")
        check_size(len(counts), k)
        filled, by_pair = np.arange(k) < counts[:, None], np.argsort(rows, kind="stable")
        slot_starts, slot_hops = np.zeros(filled.shape, int), np.zeros(filled.shape, np.int32)
        slot_starts[filled], slot_hops[filled] = starts[distinct[by_pair]], hops[distinct[by_pair]]
        listed = Tunnels(network, ends[leaders], slot_starts, slot_hops, links, metric)
        places = np.empty(len(distinct), int)
        places[by_pair] = np.flatnonzero(filled)
        # A run resumes only on the same arrays, so they lie in order, without the repeats.
        ordered = dataclasses.replace(
            listed, starts=run_starts(slot_hops), links=listed.links_of(filled)
        )
        return ordered, places[same_as]

    def _indices(self, by_name: Mapping[str, int]) -> np.ndarray:
        known = np.array([by_name.get(str(name), -1) for name in self._numbers], np.int32)
        return known[np.asarray(self._nodes)]

    def _hops(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two ends of every hop."""
        sizes = np.asarray(self._sizes)
        firsts = run_starts(sizes)
        return np.delete(nodes, firsts + sizes - 1), np.delete(nodes, firsts)

    def _refuse_first(self, network: Network, wrong: np.ndarray) -> None:
        if not wrong.any():
            return
        index, names = int(wrong.argmax()), list(map(str, self._numbers))
        start = sum(self._sizes[:index])
        path = [names[number] for number in self._nodes[start : start + self._sizes[index]]]
        with naming(f"path {index + 1}"):
            if len(path) < 2 or len(set(path)) < len(path):
                raise InputError(f"{path} needs two or more nodes, none of them repeated")
            a, b = next(x for x in itertools.pairwise(path) if x not in network.link_indices)
            network.node_index(a)
            network.node_index(b)
            raise InputError(f"the network has no link {a} -> {b}; list every node on the way")


def _loops(nodes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[paths] Whether a node comes twice."""
    visits = np.repeat(np.arange(len(sizes)) * (MAX_NODES + 1), sizes)
    visits += nodes
    visits.sort()
    repeated = visits[1:][visits[1:] == visits[:-1]]
    return np.bincount((repeated + 1) // (MAX_NODES + 1), minlength=len(sizes)) > 0


def _in_order_of_appearance(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct key first stands, and which of them each key is."""
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return firsts[order], np.argsort(order)[inverse]
