"""The choices that the library and the command share. Imports nothing heavy, so help is instant."""

from collections.abc import Collection

from harp_jax.errors import InputError

REFINERS = ("auto", "pdhg")
SOLVERS = (*REFINERS, "scs", "highs", "ecmp")
MODELS = ("harp", "flowattune", "teal", "dote")
METHODS = (*SOLVERS, *MODELS)
OBJECTIVES = ("mlu", "max_flow")
TUNNEL_RULES = ("resilient", "shortest", "disjoint")
PREFERENCES = ("short", "none")
REFERENCES = ("pdhg", "highs")
VALUE_NAMES = {"mlu": "MLU", "max_flow": "Satisfied demand"}
PRESETS = ("transfer", "paper")
ADDITIONS = ("prices", "attention", "bound", "mixing")
LEARNING_RULES = ("direct", "coma")
ACTIVATIONS = ("none", "elu", "tanh", "sigmoid")
PREDICTORS = ("movavg", "expsmooth", "linreg")
TRAFFIC_KINDS = ("gravity", "bimodal", "bursty")
MAX_K = 128
MAX_SLOTS = 65_535
LEAST_GAP = 1e-8
MAX_ITERATIONS = 20_000


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"there is no {what} '{value}'; choose from {', '.join(choices)}")


def check_objective(objective: str, capacity_origin: str) -> None:
    check_choice("objective", objective, OBJECTIVES)
    if objective == "max_flow" and capacity_origin == "equal":
        raise InputError(
            "max_flow needs real capacities, and this network states none; pass --default_capacity"
        )


def check_limits(
    gap: float, max_iterations: int, time_limit: float | None, slots: int | None = None
) -> None:
    if slots is not None and slots not in range(1, MAX_SLOTS + 1):
        raise InputError(f"slots is {slots}; give a whole number from 1 to {MAX_SLOTS:,}")
    if not LEAST_GAP <= gap <= 1:
        raise InputError(f"the gap is {gap}; give {LEAST_GAP} to 1, or use method 'highs'")
    if not 0 <= max_iterations < 2**30:
        raise InputError(f"the iteration limit is {max_iterations}; give 0 to a billion")
    if time_limit is not None and not time_limit > 0:
        raise InputError(f"the time limit is {time_limit}; give a number of seconds above 0")
