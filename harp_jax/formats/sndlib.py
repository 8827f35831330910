"""SNDlib's networks and demand matrices, in its native format and in XML."""

import re
from typing import Any, NamedTuple

import numpy as np

from harp_jax.errors import InputError
from harp_jax.files import PathLike, load_xml, read_text
from harp_jax.formats.listing import Listing, both_ways, position_of
from harp_jax.formats.numbers import read_rates
from harp_jax.formats.times import read_times
from harp_jax.formats.traffic import Traffic, node_indices, summed
from harp_jax.network import ListedLink, Network, as_number
from harp_jax.units import read_unit

_ENDS = r"\S+ \( (\S+) (\S+) \) "
_LINES = {
    "META": (r"(\w+) ?= ?(.*)", "name = value"),
    "NODES": (r"(\S+)(?: \( (\S+) (\S+) \))?", "name ( longitude latitude )"),
    "LINKS": (_ENDS + r"(\S+) .*\)", "id ( source target ) capacity, costs and ( modules )"),
    "DEMANDS": (_ENDS + r"\S+ (\S+) \S+", "id ( source target ) unit demand length"),
}


class _Entry(NamedTuple):
    place: str
    fields: tuple[Any, ...]  # Texts, as `_LINES` picks them.


Instance = dict[str, list[_Entry]]


def read_native(path: PathLike) -> Instance:
    instance: Instance = {}
    section, depth = "", 0
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        line = " ".join(re.sub(r"([()])", r" \1 ", line.partition("#")[0]).split())
        if not line or line.startswith("?"):
            continue
        if not depth:
            if not (opening := re.fullmatch(r"(\w+) \(( \))?", line)):
                raise InputError(f"line {number} is in no section; give a file from SNDlib")
            instance[section := opening[1].upper()] = []
        elif section in _LINES and line != ")":
            pattern, form = _LINES[section]
            if not (match := re.fullmatch(pattern, line)):
                raise InputError(f"line {number} is incomplete; write it as {form}")
            instance[section].append(_Entry(f"line {number}", match.groups()))
            continue
        depth += line.count("(") - line.count(")")
    if depth or "DEMANDS" not in instance:
        raise InputError(f"it is cut off in or after {section or 'its title'}; give the whole file")
    return instance


def read_xml(path: PathLike) -> Instance:
    root = load_xml(path)
    if root.find("{*}networkStructure") is None:
        raise InputError("it has no <networkStructure>; give a file from SNDlib, or GraphML")

    def entries(tag: str, *fields: str) -> list[_Entry]:
        return [
            _Entry(f"{tag} {x.get('id')}", tuple(_text(x, field) for field in fields))
            for x in root.iterfind(f".//{{*}}{tag}s/{{*}}{tag}")
        ]

    meta = [(x.tag.rpartition("}")[2], (x.text or "").strip()) for x in root.iterfind("{*}meta/*")]
    return {
        "META": [_Entry("<meta>", fields) for fields in meta],
        "NODES": entries("node", "id", "coordinates/x", "coordinates/y"),
        "LINKS": entries("link", "source", "target", "preInstalledModule/capacity"),
        "DEMANDS": entries("demand", "source", "target", "demandValue"),
    }


def list_sndlib(instance: Instance) -> Listing:
    """Design problems have no capacity installed, so 0 means unknown."""
    if not instance.get("LINKS"):
        raise InputError("it has no links; give it as --demands, and its network as --topology")
    links: list[ListedLink] = [
        (a, b, {"capacity": None if as_number(capacity or 0) == 0 else capacity})
        for _, (a, b, capacity) in instance["LINKS"]
    ]
    # A few instances are directed, and list every link's reverse.
    directed = {link[:2] for link in links} == {link[1::-1] for link in links}
    nodes = [fields for _, fields in instance.get("NODES", [])]
    return Listing(
        [name for name, *_ in nodes],
        links if directed else both_ways(links),
        read_unit(_meta(instance, "unit")),
        {name: position_of({"pos": position}) for name, *position in nodes},
    )


def sndlib_demands(instance: Instance, network: Network) -> Traffic:
    entries, time = instance["DEMANDS"], _meta(instance, "time")
    sources, targets, values = ([x.fields[column] for x in entries] for column in range(3))

    def place(index: int) -> str:
        return entries[index].place

    rates, unit = read_rates([x or "?" for x in values], read_unit(_meta(instance, "unit")), place)
    ends = node_indices(network, sources, place), node_indices(network, targets, place)
    traffic = summed(network.num_nodes, 0, *ends, rates)
    notes = traffic.notes if entries else ("found a file with no demands",)
    times: np.ndarray | None = None
    if time and re.fullmatch(r"\d{8}(-\d{4})?", time):
        times = read_times([f"{time}-0000"[:13]], lambda _: "its time")
    return Traffic(traffic.series, times, unit, notes)


def _meta(instance: Instance, name: str) -> str | None:
    return dict(entry.fields for entry in instance.get("META", [])).get(name) or None


def _text(element: Any, field: str) -> str:
    path = "/".join(f"{{*}}{tag}" for tag in field.split("/"))
    return (element.get(field) or element.findtext(path) or "").strip()
