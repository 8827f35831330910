"""The one exception that bad input raises."""

import re
from collections.abc import Iterable
from itertools import islice


class InputError(ValueError):
    """Input that cannot be used. The message names the place and the remedy."""


def some_of(names: Iterable[str], total: int, *, shown: int = 6) -> str:
    """Lists the first few of `total` names, for a message that must stay one paragraph."""
    listed = ", ".join(islice(names, shown))
    return listed if total <= shown else f"{listed} and {total - shown} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """A name from a file must not steer the terminal, or break a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
