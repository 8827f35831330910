"""The one exception that bad input raises."""

from collections.abc import Iterable
from itertools import islice


class InputError(ValueError):
    """Input that cannot be used. The message names the place and the remedy."""


def some_of(names: Iterable[str], total: int, *, shown: int = 6) -> str:
    """Lists the first few of `total` names, for a message that must stay one paragraph."""
    listed = ", ".join(islice(names, shown))
    return listed if total <= shown else f"{listed} and {total - shown} more"
