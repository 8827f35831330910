"""Chooses the command, parses its flags, and turns bad input into exit status 2."""

import sys
from collections.abc import Sequence
from types import ModuleType

from absl import flags

from harp_jax.cli import evaluate, failures, generate, route, train
from harp_jax.errors import InputError, printable
from harp_jax.progress import stage, timing

_COMMANDS: dict[str, ModuleType] = {
    "route": route,
    "train": train,
    "evaluate": evaluate,
    "failures": failures,
    "generate": generate,
}
INTERRUPTED = 130
_HELP = {"-h", "-help", "--help"}


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in _HELP:
        print(_overview())
        return 0
    if name not in _COMMANDS:
        return _refuse(f"there is no command '{name}'; choose from {', '.join(_COMMANDS)}")
    return run_module(_COMMANDS[name], rest, f"harp {name}", shows_progress=True)


def run_module(
    command: ModuleType,
    arguments: Sequence[str] | None = None,
    usage: str | None = None,
    *,
    shows_progress: bool = False,
) -> int:
    """Runs a module that has `define_flags` and `run`, and returns the exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        _run(
            command,
            arguments,
            usage or f"python -m {getattr(command.__spec__, 'name', '')}",
            shows_progress,
        )
    except InputError as error:
        return _refuse(str(error))
    except MemoryError:
        print("harp: out of memory; use fewer tunnels or matrices", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _run(command: ModuleType, arguments: Sequence[str], usage: str, shows_progress: bool) -> None:
    values = flags.FlagValues()
    command.define_flags(values)
    flags.DEFINE_bool("timings", False, "Say where the time went.", flag_values=values)
    if _HELP.intersection(arguments):
        print(f"Usage: {usage} [--flagfile=FILE] [FLAGS]\n\n{command.__doc__}\n")
        print("\n".join(_describe(values[flag]) for flag in values))
        return
    try:
        _, *unused = values(["harp", *arguments])
    except flags.Error as error:
        raise InputError(f"{error}; see `{usage} --help`") from None
    if unused:
        raise InputError(f"'{unused[0]}' belongs to no flag; see `{usage} --help`")
    with timing() as seconds, stage("Starting", shown=shows_progress):
        command.run(values)
    if values.timings:
        print(", ".join(f"{name} {x:.3f} s" for name, x in seconds.items()), file=sys.stderr)


def _refuse(message: str) -> int:
    print(f"harp: {printable(message)}", file=sys.stderr)
    return 2


def _overview() -> str:
    lines = [f"  {name:<10}{command.__doc__}" for name, command in _COMMANDS.items()]
    return "\n".join(["Usage: harp COMMAND [FLAGS]", "", *lines, "", "See `harp COMMAND --help`."])


def _describe(flag: flags.Flag) -> str:
    default = "" if flag.default in (None, []) else f" Default: {flag.default}."
    text = flags.text_wrap(flag.help + default, length=100, indent=" " * 6)
    return f"  --{flag.name}\n{text}"
