"""Chooses the command, parses its flags, and turns bad input into exit status 2."""

import sys
from collections.abc import Sequence
from types import ModuleType

from absl import flags

from harp_jax.cli import evaluate, route, train
from harp_jax.errors import InputError

_COMMANDS: dict[str, ModuleType] = {"route": route, "train": train, "evaluate": evaluate}
_HELP = {"-h", "-help", "--help"}


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if name in _HELP:
            print(_overview())
        elif name not in _COMMANDS:
            raise InputError(f"there is no command '{name}'; choose from {', '.join(_COMMANDS)}")
        else:
            _run(name, rest)
    except InputError as error:
        print(f"harp: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("harp: out of memory; use fewer tunnels or matrices", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _run(name: str, arguments: Sequence[str]) -> None:
    command, values = _COMMANDS[name], flags.FlagValues()
    command.define_flags(values)
    if _HELP.intersection(arguments):
        print(f"Usage: harp {name} [--flagfile=FILE] [FLAGS]\n\n{command.__doc__}\n")
        print("\n".join(_describe(values[flag]) for flag in values))
        return
    try:
        _, *unused = values(["harp", *arguments])
    except flags.Error as error:
        raise InputError(f"{error}; see `harp {name} --help`") from None
    if unused:
        raise InputError(f"'{unused[0]}' belongs to no flag; see `harp {name} --help`")
    command.run(values)


def _overview() -> str:
    lines = [f"  {name:<10}{command.__doc__}" for name, command in _COMMANDS.items()]
    return "\n".join(["Usage: harp COMMAND [FLAGS]", "", *lines, "", "See `harp COMMAND --help`."])


def _describe(flag: flags.Flag) -> str:
    default = "" if flag.default in (None, []) else f" Default: {flag.default}."
    text = flags.text_wrap(flag.help + default, length=100, indent=" " * 6)
    return f"  --{flag.name}\n{text}"
