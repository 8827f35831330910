"""The choices that the library and the command share. Imports nothing heavy, so help is instant."""

from collections.abc import Collection

from harp_jax.errors import InputError

METHODS = ("auto", "harp", "scs", "highs", "ecmp")
OBJECTIVES = ("mlu", "max_flow")
TUNNEL_RULES = ("resilient", "shortest", "disjoint")
MAX_K = 128


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"there is no {what} '{value}'; choose from {', '.join(choices)}")
