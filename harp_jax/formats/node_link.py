"""Node-link JSON, as NetworkX writes it and TopoHub ships it."""

from typing import Any

import numpy as np

from harp_jax.errors import InputError
from harp_jax.formats.listing import (
    Listing,
    both_ways,
    distinct_names,
    link_attributes,
    position_of,
)
from harp_jax.network import ListedLink, check_link_count, check_node_count


def list_node_link(data: Any, *, by_name: bool = False) -> Listing:
    """Also takes the demands that `graph.demands` holds by source and target id.

    Args:
        data: The parsed JSON.
        by_name: Whether to call a node by its `name` instead of its `id`.
    """
    nodes = _records(data, "nodes", ["id"])
    check_node_count(len(nodes))
    names = distinct_names({str(x["id"]): x.get("name") for x in nodes}) if by_name else {}

    def name(node: Any) -> str:
        return names.get(str(node), str(node))

    listed = _records(data, "edges" if "edges" in data else "links", ["source", "target"])
    check_link_count(len(listed))
    links: list[ListedLink] = [
        (name(link["source"]), name(link["target"]), link_attributes(link)) for link in listed
    ]
    if not data.get("directed", False):
        # A simple graph that lists both directions means one link, not two side by side.
        links = both_ways(links, unless_listed=not data.get("multigraph"))
    ids, graph = [str(node["id"]) for node in nodes], data.get("graph")
    carried = graph.get("demands") if isinstance(graph, dict) else None
    return Listing(
        [name(node) for node in ids],
        links,
        positions={name(node["id"]): position_of(node) for node in nodes},
        demands=_demands(carried, ids) if carried else None,
    )


def _records(data: Any, key: str, required: list[str]) -> list[dict[str, Any]]:
    if not isinstance(data, dict) or not isinstance(data.get(key), list):
        raise InputError(f"there is no list of '{key}'; give a graph in node-link JSON")
    for number, record in enumerate(data[key], start=1):
        if not isinstance(record, dict) or any(record.get(field) is None for field in required):
            raise InputError(f"entry {number} of '{key}' needs the fields {required}")
    return data[key]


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
