"""The commands as the page sees them, and how one of its requests becomes a command line.

The app has no logic of its own: it runs the commands, and so shows exactly what it ran.
"""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, Struct

from nearwise.errors import InputError, unknown_name

Text = Annotated[str, Meta(max_length=10_000)]


class Option(Struct):
    name: str
    kind: str  # flag, text, or a file that is an input or an output
    many: bool
    group: str
    help: str
    choices: list[str]
    default: Any


class Command(Struct):
    help: str
    files: list[str]  # its positional arguments, all of which are files
    options: dict[str, Option]


class Order(Struct, forbid_unknown_fields=True):
    """A request to run a command. Files go by their names in the workspace, never by a path."""

    command: Text
    files: Annotated[list[Text], Meta(min_length=1, max_length=100)]
    options: dict[Text, bool | Text | list[Text]] = {}


def command_words(
    order: Order, command: Command, known: Callable[[str], str], new: Callable[[str, str], str]
) -> list[str]:
    """The arguments. `known` checks an input's name, and `new` gives an option's output one."""
    if len(order.files) > len(command.files) and "MORE" not in command.files:
        # The rest would be taken for other arguments.
        raise InputError(f"{order.command} takes only {' and '.join(command.files)}. Give fewer.")
    words = [order.command, *map(known, order.files)]
    for name, given in order.options.items():
        if (option := command.options.get(name)) is None:
            raise unknown_name("option", name, command.options)
        if isinstance(given, bool) != (option.kind == "flag"):
            wanted = "true or false" if option.kind == "flag" else "text"
            raise InputError(f"--{name} is {given!r}, but must be {wanted}.")
        if isinstance(given, bool):
            if option.default is None:  # a flag that may be left to a guess takes a value
                words.append(f"--{name}={str(given).lower()}")
            elif given != option.default:
                words.append(f"--{name}" if given else f"--no-{name}")
            continue
        for value in [given] if isinstance(given, str) else given:
            if option.kind in ("input", "output"):
                value = known(value) if option.kind == "input" else new(name, value)
            # Joined on, a value cannot be taken for an option.
            words += [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
    return words
