"""Shared-risk groups: links and nodes that fail together, such as the fibres of one duct."""

from harp_jax.errors import InputError
from harp_jax.failures import Failure, failure_of
from harp_jax.files import PathLike, load_json, naming
from harp_jax.formats import headers
from harp_jax.formats.kinds import kind_of
from harp_jax.formats.sheet import Sheet
from harp_jax.network import Network

_GROUP = ("group", "srlg", "riskgroup", "sharedriskgroup", "risk", "duct", "conduit")


def read_risk_groups(path: PathLike, network: Network) -> list[Failure]:
    """Reads `{"duct 7": ["a:b", "c"]}`, or CSV rows of group, source and target.

    A row without a target stands for a whole node.
    """
    with naming(path):
        groups = load_json(path) if kind_of(path) == "json" else _rows(path, network)
        if not isinstance(groups, dict) or not all(
            x and isinstance(x, list) for x in groups.values()
        ):
            raise InputError('not a set of groups; write {"duct 7": ["a:b", "c"]}')
        failures = []
        for name, members in groups.items():
            with naming(f"group '{name}'"):
                failures.append(failure_of(network, map(str, members), name, "group"))
        return failures


def _rows(path: PathLike, network: Network) -> dict[str, list[str]]:
    roles = _GROUP, headers.LINK_SOURCE, headers.LINK_TARGET
    sheet = Sheet(path, lambda row: headers.has_columns(row, *roles), "group,source,target")
    sheet.load()
    columns = (headers.column_of(sheet.header, names) or 0 for names in roles)
    cells = (sheet.labels(x, required=role < 2).each() for role, x in enumerate(columns))
    groups: dict[str, list[str]] = {}
    for row, (group, *ends) in enumerate(zip(*cells, strict=True)):
        with naming(sheet.place(row)):
            names = (network.nodes[network.node_index(end)] for end in ends if end)
            groups.setdefault(group, []).append(":".join(names))
    return groups
