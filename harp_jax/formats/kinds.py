"""Tells the formats apart, by a file's suffix and, where that says too little, its first lines."""

import re
from pathlib import Path

from harp_jax.errors import InputError
from harp_jax.files import PathLike, check_file
from harp_jax.formats.dote_layout import TUNNEL_LINE
from harp_jax.formats.harp_layout import MANIFEST_LINE

_BY_SUFFIX = {
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "json",
    ".gml": "gml",
    ".graphml": "graphml",
    ".npz": "npz",
    ".pkl": "pickle",
    ".pickle": "pickle",
    ".nnet": "nnet",
    ".hist": "hist",
}
_BY_START = {
    "npz": r"PK\x03\x04",
    "json": r"[{\[]",
    "graphml": r"(?s:<.*<graphml)|<graphml",
    "sndlib_xml": "<",
    "sndlib": r"\?SNDlib|(?s:.*)^NODES *\(",
    "manifest": MANIFEST_LINE.pattern + "$",
    "dote_tunnels": TUNNEL_LINE.pattern + r"\r?$",
}
SUFFIXES = (*_BY_SUFFIX, ".txt", ".xml")


def kind_of(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError("this is a workbook; save its sheet as CSV UTF-8")
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    check_file(path)
    with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(2_000).lstrip()
    return next((kind for kind, form in _BY_START.items() if re.match(form, start, re.M)), "csv")
