"""One offline HTML file: a summary, a map of link loads, sortable tables and pairs' tunnels."""

import base64
import hashlib
import json
import zlib
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from harp_jax.evaluation.placement import place_nodes
from harp_jax.files import PathLike, write_text
from harp_jax.network import Network
from harp_jax.progress import stage
from harp_jax.routing import Routing

# Past this many tunnels, those that carry nothing are left out.
_MOST_WITH_UNUSED = 300_000


class View(NamedTuple):
    """One state of a network, for the map."""

    label: str
    network: Network
    capacities: np.ndarray
    utilization: np.ndarray
    routing: Routing | None = None  # Whose tunnels a pair shows.

    @classmethod
    def of(cls, label: str, routing: Routing) -> "View":
        return cls(label, routing.network, routing.capacities, routing.utilization, routing)


class Table(NamedTuple):
    title: str
    columns: dict[str, str]  # Each one's name, and `text`, `number`, `ratio` or `percent`.
    rows: Sequence[Sequence[Any]]
    views: Sequence[int | None] = ()  # What the map shows when a row is chosen.


class Chart(NamedTuple):
    label: str
    samples: dict[str, np.ndarray]  # Each is drawn as its distribution.


@stage("Writing")
def write_page(
    path: PathLike,
    title: str,
    summary: Sequence[tuple[str, str]],
    views: Sequence[View],
    tables: Sequence[Table],
    charts: Sequence[Chart] = (),
) -> None:
    networks = list(dict.fromkeys(view.network for view in views))
    data = {
        "title": title,
        "summary": summary,
        "networks": [_network(network) for network in networks],
        "views": [_view(view, networks.index(view.network)) for view in views],
        "tables": [table._asdict() | {"rows": _finite(table.rows)} for table in tables],
        "charts": [_chart(chart) for chart in charts],
    }
    assets = resources.files(__package__) / "assets"
    page, style, script = ((assets / f"page.{x}").read_text("utf-8") for x in ("html", "css", "js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # Users' names enter the page only as this JSON, in which no tag can open or close.
    text = json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    write_text(path, page.format(style=style, script=script, digest=digest, data=text))


def _network(network: Network) -> dict[str, Any]:
    return {
        "nodes": network.nodes,
        "points": place_nodes(network).round(4).tolist(),
        "sources": network.sources.tolist(),
        "targets": network.targets.tolist(),
    }


def _view(view: View, network: int) -> dict[str, Any]:
    levels = np.where(view.capacities > 0, np.minimum(view.utilization, 1e38), -1)
    return {
        "label": view.label,
        "network": network,
        "utilization": _packed(levels.astype("<f4")),
        "routes": None if view.routing is None else _routes(view.routing),
    }


def _routes(routing: Routing) -> dict[str, Any] | None:
    """A block for each source, which the page unpacks only when that source is chosen."""
    tunnels, splits, network = routing.tunnels, routing.splits, routing.network
    if tunnels is None or splits is None:
        return None
    whole = tunnels.num_tunnels <= _MOST_WITH_UNUSED
    shown = tunnels.live(routing.capacities) if whole else splits > 0
    weights = np.zeros(splits.shape) if routing.weights is None else routing.weights
    entered, blocks = network.targets.astype("<u2"), []
    unit = float(routing.demands.max()) or 1.0
    for demands, rows in zip(routing.demands, tunnels.rows, strict=True):
        targets, slots = (shown[rows] & (rows >= 0)[:, None]).nonzero()
        each = rows[targets], slots
        numbers = np.append(demands / unit, splits[each]).astype("<f4")
        counts = np.array([targets, tunnels.hops[each], weights[each]], "<u2")
        blocks.append([len(targets), _packed(numbers, counts, entered[tunnels.links_of(each)])])
    busiest = np.unravel_index(routing.demands.argmax(), routing.demands.shape)
    return {
        "blocks": blocks,
        "unit": unit,
        "whole": whole,
        "weighted": routing.weights is not None,
        "largest": [int(node) for node in busiest],
    }


def _chart(chart: Chart) -> dict[str, Any]:
    shares = np.linspace(0, 1, 201)
    points = (
        np.quantile(x, shares, method="inverted_cdf").tolist() for x in chart.samples.values()
    )
    return {
        "label": chart.label,
        "curves": list(zip(chart.samples, _finite(list(points)), strict=True)),
    }


def _finite(rows: Sequence[Sequence[Any]]) -> list[list[Any]]:
    return [
        [None if isinstance(x, float) and not np.isfinite(x) else x for x in row] for row in rows
    ]


def _packed(*arrays: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(b"".join(x.tobytes() for x in arrays), 3)).decode()
