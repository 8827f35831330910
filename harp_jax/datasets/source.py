"""What the training loop asks of its data."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from harp_jax.tunnels.packing import Packed
from harp_jax.tunnels.table import padded_to


class Examples(NamedTuple):
    """Matrices on networks of one bucket, in float32, with each network's largest capacity 1."""

    members: Any  # [networks] Their places in the bucket.
    capacities: Any  # [networks, E]
    seen: Any  # [networks, matrices, P] What the model is given.
    actual: Any  # Likewise, what came true; None unless `seen` are forecasts.
    past: Any = None  # [networks, matrices, time, P] For a model that reads earlier matrices.
    seeds: Any = None  # [networks, matrices] For a loss that draws random numbers.


class Source(Protocol):
    buckets: list[list[Packed]]  # The networks of one bucket have one shape.
    identity: dict[str, Any]  # Tells this data from any other, so that no run resumes on that.
    matrices: int | None  # How many there are to train on; None if there is no end of them.

    def looking_back(self, memory: int) -> "Source":
        """The same data, with so many earlier matrices beside each."""

    def batch(self, random: np.random.Generator, size: int) -> tuple[int, Examples]:
        """A bucket's index, and training examples from it, always of the same shape."""

    def validation(self) -> list[tuple[int, Examples]]: ...


def example(
    bucket: Sequence[Packed],
    member: int,
    capacities: np.ndarray,
    seen: np.ndarray,
    actual: np.ndarray | None = None,
    past: np.ndarray | None = None,
) -> Examples:
    """One network, from [links] capacities and [matrices, pairs] demands."""
    sizes, unit = bucket[member].sizes, capacities.max() or 1.0

    def scaled(values: np.ndarray, size: int) -> np.ndarray:
        return padded_to((values / unit).astype(np.float32), size)[None]

    return Examples(
        np.array([member], np.int32),
        scaled(capacities, sizes.links),
        *(None if x is None else scaled(x, sizes.pairs) for x in (seen, actual, past)),
    )


def joined(examples: Sequence[Examples]) -> Examples:
    columns = zip(*examples, strict=True)
    return Examples(*(None if x[0] is None else np.concatenate(x) for x in columns))
