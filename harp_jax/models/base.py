"""What training, checkpoints and the router need of any model."""

import abc
import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from harp_jax.errors import InputError
from harp_jax.models.gcn import Wiring
from harp_jax.objectives import BY_NAME
from harp_jax.options import check_choice
from harp_jax.problem import Problem
from harp_jax.tunnels.paths import Tunnels
from harp_jax.tunnels.table import Cut, Sizes, Table

_MAX_SIZE = 64


class Output(NamedTuple):
    shares: jax.Array  # [K, P] Feasible ones.
    prices: jax.Array | None = None  # [E] From a model that sets them.


class Recipe(NamedTuple):
    """How a model trains, unless it is told otherwise."""

    optimizer: str = "adam"  # Or "soap".
    steps: int = 2_000
    batch_size: int = 32
    learning_rate: float = 7e-3
    decays: bool = True  # Whether that rate is the peak of a cosine, or constant.
    epochs: int | None = None  # In place of steps: at most so many, with early stopping.
    # Each matrix's gradient is cut to this norm before a batch is summed.
    gradient_limit: float | None = None


@dataclasses.dataclass(frozen=True)
class ModelConfig(abc.ABC):
    """A model's size, and its pure functions, which take problems in any unit.

    It is hashable, and so a static argument under `jit`. Checkpoints store its fields as JSON.
    """

    objective: str = "mlu"

    name: ClassVar[str]  # As a method.
    preset: ClassVar[str]  # Tells a model's variants apart; by default its name.
    least_sizes: ClassVar[dict[str, int]] = {}
    encodes: ClassVar = False  # Whether `encode` does any work.
    batches_well: ClassVar = False  # Whether even a CPU should train on many matrices at once.

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and "preset" not in vars(cls):
            cls.preset = cls.name

    def __post_init__(self) -> None:
        check_choice("objective", self.objective, BY_NAME)
        for name, least in self.least_sizes.items():
            value = getattr(self, name)
            if value is None and getattr(type(self), name) is None:
                continue
            if not isinstance(value, int) or not least <= value <= _MAX_SIZE:
                raise InputError(f"{name} is {value}; give {least} to {_MAX_SIZE}")

    @property
    def recipe(self) -> Recipe:
        return Recipe()

    @property
    def memory(self) -> int:
        """How many earlier matrices it needs in `Problem.past`."""
        return 0

    def fitted_to(self, tunnels: Tunnels) -> Self:
        """Fills in the sizes that depend on the tunnels, or refuses those that it cannot serve."""
        return self

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Any:
        """Random weights."""

    def layout(self, tunnels: Tunnels, sizes: Sizes) -> Any:
        """The arrays that it needs besides the table. Their shapes depend on the sizes alone."""
        return None

    def encode(self, params: Any, layout: Any, network: Problem) -> tuple[Any, Any]:
        """What all matrices on a network share: a part with a gradient, and one without."""
        return None, layout

    @abc.abstractmethod
    def solve(self, params: Any, encoding: tuple[Any, Any], problem: Problem) -> Output: ...

    def loss(
        self,
        params: Any,
        encoding: tuple[Any, Any],
        seen: Problem,
        actual: Problem | None,
        key: jax.Array,
    ) -> jax.Array:
        """What training minimises. Where `seen` is a forecast, `actual` is what came true."""
        return self.score(params, encoding, seen, actual)

    def score(
        self, params: Any, encoding: tuple[Any, Any], seen: Problem, actual: Problem | None
    ) -> jax.Array:
        """What validation compares: the objective's loss for the final shares."""
        objective, shares = BY_NAME[self.objective], self.solve(params, encoding, seen).shares
        if actual is None:
            return objective.loss(seen, shares)
        return objective.loss(actual, objective.feasible(actual, shares))

    @functools.cache  # noqa: B019 - there are few configurations, and each is tiny
    def weight_shapes(self) -> Any:
        return jax.eval_shape(lambda: self.init(jax.random.key(0)))


def check_k(model: str, k: int | None, tunnels: Tunnels) -> None:
    """For weights that depend on K, which is None until training has filled it in."""
    if k not in (None, tunnels.k):
        raise InputError(
            f"this {model} model is for {k} tunnels a pair, not {tunnels.k}; "
            f"give --k={k}, or train another"
        )


def single_link() -> tuple[Wiring, Problem]:
    """No weight depends on the network, so the smallest serves to shape them."""
    index, one = jnp.zeros((1, 1), jnp.int32), jnp.ones(1, jnp.float32)
    table = Table(index, (Cut(index, index, index[0]),), index, num_links=1)
    return Wiring(index[0], index[0], num_nodes=1), Problem.create(table, one, one)
