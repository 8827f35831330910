"""GML and GraphML, as the Internet Topology Zoo writes them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harp_jax.errors import InputError
from harp_jax.files import PathLike, load_xml, read_text
from harp_jax.formats.listing import (
    Listing,
    both_ways,
    distinct_names,
    link_attributes,
    position_of,
)
from harp_jax.network import ListedLink
from harp_jax.units import find_unit

_SPEED = "LinkSpeedRaw"  # In bits a second.


def list_gml(path: PathLike) -> Listing:
    import networkx as nx

    # The Zoo has parallel links and repeated labels, and declares neither.
    text = re.sub(r"^\s*multigraph +\d", "", read_text(path), flags=re.M)
    text = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    return _listing(_parsed("GML", lambda: nx.parse_gml(text, label="id")))


def list_graphml(path: PathLike) -> Listing:
    import networkx as nx

    edges, data = len(load_xml(path).findall(".//{*}edge")), Path(path).read_bytes()
    graph = _parsed("GraphML", lambda: nx.parse_graphml(data, force_multigraph=True))
    if graph.number_of_edges() != edges:
        raise InputError("parallel links share an id or key; give each its own")
    return _listing(graph)


def _parsed(kind: str, parse: Callable[[], Any]) -> Any:
    try:
        return parse()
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
