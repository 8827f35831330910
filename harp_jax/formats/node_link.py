"""Node-link JSON, as NetworkX writes it and TopoHub ships it."""

import collections
import dataclasses
from typing import Any

import numpy as np

from harp_jax.errors import InputError
from harp_jax.network import Network


def parse_node_link(data: Any, *, default_capacity: float | None, by_name: bool = False) -> Network:
    """Builds a network, with the demands that `graph.demands` holds by source and target id.

    Args:
        data: The parsed JSON.
        default_capacity: For links that state none.
        by_name: Whether to call a node by its `name`, where that is unique, instead of its `id`.
    """
    nodes = _records(data, "nodes", ["id"])
    key = "edges" if "edges" in data else "links"
    names = _names(nodes) if by_name else {}

    def name(node: Any) -> str:
        return names.get(str(node), str(node))

    links = [
        (name(link["source"]), name(link["target"]), _attributes(link))
        for link in _records(data, key, ["source", "target"])
    ]
    if not data.get("directed", False):
        # A simple graph that lists both directions means one link, not two side by side.
        listed = set() if data.get("multigraph") else {link[:2] for link in links}
        links += [(b, a, attributes) for a, b, attributes in links if (b, a) not in listed]
    ids = [str(node["id"]) for node in nodes]
    network = Network.from_links(map(name, ids), links, default_capacity=default_capacity)
    graph = data.get("graph")
    if isinstance(graph, dict) and graph.get("demands"):
        demands = network.checked_demands(_demands(graph["demands"], ids))
        network = dataclasses.replace(network, demands=demands)
    return network


def _records(data: Any, key: str, required: list[str]) -> list[dict[str, Any]]:
    if not isinstance(data, dict) or not isinstance(data.get(key), list):
        raise InputError(f"there is no list of '{key}'; give a graph in node-link JSON")
    for number, record in enumerate(data[key], start=1):
        if not isinstance(record, dict) or any(record.get(field) is None for field in required):
            raise InputError(f"entry {number} of '{key}' needs the fields {required}")
    return data[key]


def _attributes(link: dict[str, Any]) -> dict[str, Any]:
    """A link's own attributes. `Capacity` must not pass for a link without one."""
    return {
        "capacity" if key.strip().lower() == "capacity" else key: value
        for key, value in link.items()
        if key not in ("source", "target", "key")
    }


def _names(nodes: list[dict[str, Any]]) -> dict[str, str]:
    names = {str(node["id"]): str(node.get("name") or node["id"]) for node in nodes}
    counts = collections.Counter(names.values())
    return {node: name if counts[name] == 1 else f"{name}#{node}" for node, name in names.items()}


def _demands(by_source: Any, ids: list[str]) -> np.ndarray:
    index = {node: number for number, node in enumerate(ids)}
    demands = np.zeros((len(ids), len(ids)))
    try:
        for source, by_target in by_source.items():
            for target, demand in by_target.items():
                demands[index[str(source)], index[str(target)]] = demand
    except KeyError as error:
        raise InputError(f"graph.demands names node {error}; add it to the nodes") from None
    except (AttributeError, TypeError, ValueError, OverflowError):
        raise InputError("write graph.demands as {source: {target: number}}") from None
    return demands
