"""GML and GraphML, as the Internet Topology Zoo writes them."""

import re
from collections.abc import Callable
from typing import Any

from harp_jax.errors import InputError
from harp_jax.files import PathLike, load_xml, read_bytes, read_text
from harp_jax.formats.listing import (
    Listing,
    both_ways,
    distinct_names,
    link_attributes,
    position_of,
)
from harp_jax.network import ListedLink, check_link_count, check_node_count
from harp_jax.units import find_unit

_SPEED = "LinkSpeedRaw"  # In bits a second.


def list_gml(path: PathLike) -> Listing:
    import networkx as nx

    # The Zoo has parallel links and repeated labels, and declares neither.
    text = re.sub(r"^\s*multigraph +\d", "", read_text(path), flags=re.M)
    text = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    _check_counts(text, r"\b{}\s*\[")
    return _listing(_parsed("GML", lambda: nx.parse_gml(text, label="id")))


def list_graphml(path: PathLike) -> Listing:
    import networkx as nx

    data = read_bytes(path, growth=1)
    _check_counts(data.decode("latin1"), r"<{}\s")
    edges = len(load_xml(path).findall(".//{*}edge"))
    graph = _parsed("GraphML", lambda: nx.parse_graphml(data, force_multigraph=True))
    if graph.number_of_edges() != edges:
        raise InputError("parallel links share an id or key; give each its own")
    return _listing(graph)


def _check_counts(text: str, opening: str) -> None:
    """NetworkX would take a minute to find out that a file is past the limits."""
    check_node_count(len(re.findall(opening.format("node"), text)))
    check_link_count(len(re.findall(opening.format("edge"), text)))


def _parsed(kind: str, parse: Callable[[], Any]) -> Any:
    try:
        return parse()
    except RecursionError:
        raise
    except Exception as error:  # NetworkX lets errors of many types out of a malformed file.
        raise InputError(f"not valid {kind} ({error}); give a complete file") from None


def _listing(graph: Any) -> Listing:
    nodes = {str(node): fields for node, fields in graph.nodes(data=True)}
    names = distinct_names({node: fields.get("label") for node, fields in nodes.items()})
    defaults = graph.graph.get("edge_default", {})
    links: list[ListedLink] = [
        (names[str(a)], names[str(b)], link_attributes(defaults | fields))
        for a, b, fields in graph.edges(data=True)
    ]
    has = {key for *_, fields in links for key in fields}
    if speeds := _SPEED in has and "capacity" not in has:
        links = [(a, b, {**fields, "capacity": fields.get(_SPEED)}) for a, b, fields in links]
    renamed = [name for node, name in names.items() if name.endswith(f"#{node}")]
    return Listing(
        list(names.values()),
        links if graph.is_directed() else both_ways(links),
        find_unit("bps") if speeds else None,
        {names[node]: position_of(fields) for node, fields in nodes.items()},
        notes=[f"told repeated labels apart by id, as in {renamed[0]}"] if renamed else [],
    )
