"""``nearwise app``, and what its page needs of the commands: their options, and running them."""

import io
import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from cyclopts import Argument, CoercionError, CycloptsError

from nearwise import params
from nearwise.cli import console
from nearwise.errors import InputError, collecting_notices

if TYPE_CHECKING:
    from nearwise.app.commands import Command, Option

_SERVERS = ("app", "serve")
_WITHHELD = ("scheduler",)  # no request may point this machine at another
_READ = ("corrections", "query")  # any other file gets a new name, so that none is overwritten
_CHOICES = {
    "weights": params.WEIGHTS,
    "summary": params.SUMMARIES,
    "ties": params.TIES,
    "scale": params.SCALES,
    "loss": [name for losses in params.LOSSES.values() for name in losses],
}


def open_app(file: Path | None = None, /, *, port: int = 0, browser: bool = True) -> None:
    """Do the whole job in a browser, on this machine.

    Parameters
    ----------
    file
        A table or a saved model to start from. It is never changed.
    port
        By default any free port.
    browser
        Whether to open the page, as well as print its link.
    """
    import webbrowser
    from threading import Thread

    from nearwise.app.guards import Access, listen, run
    from nearwise.app.pages import application
    from nearwise.app.workspace import opened

    access = Access(token=secrets.token_urlsafe(24))
    with listen(access, port) as listener, opened(commands(), run_command, file) as workspace:
        link = f"{access.url(listener)}/{access.token}/"
        console.tell(f"nearwise is open at {link}")
        console.tell("Download what you want to keep, then press Ctrl-C to close it.")
        if browser:  # some browsers return only when they close
            Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        run(application(workspace, access), listener)


def commands() -> dict[str, "Command"]:
    """Each command as its own help describes it, so that a new option needs no work here."""
    from nearwise.app.commands import Command
    from nearwise.cli import app

    found = {}
    for name in (name for name in app if not name.startswith("-") and name not in _SERVERS):
        arguments = app[name].assemble_argument_collection(parse_docstring=True)
        files = [each.name for each in arguments if each.is_positional_only()]
        named = [each for each in arguments if each.name.startswith("--")]
        options = {o.name: o for o in map(_option, named) if o.name not in _WITHHELD}
        found[name] = Command(app[name].help.partition("\n")[0], files, options)
    return found


def _option(argument: Argument) -> "Option":
    from nearwise.app.commands import Option

    name, types = argument.name.removeprefix("--"), set(_types(argument.hint))
    kind = "flag" if types == {bool} else "text"
    if Path in types:
        kind = "input" if name in _READ else "output"
    default = argument.field_info.default
    groups: Any = argument.parameter.group
    return Option(
        name=name,
        kind=kind,
        many=argument.token_count()[1],
        group=groups[0].name,
        help=" ".join((argument.parameter.help or "").split()),
        choices=[] if int in types else list(_CHOICES.get(name) or argument.get_choices() or ()),
        default=default if isinstance(default, bool | int | float | str) else None,
    )


def _types(hint: Any) -> Iterator[Any]:
    """The plain types within unions, tuples and annotations."""
    hint = hint.__origin__ if hasattr(hint, "__metadata__") else hint
    for part in get_args(hint):
        yield from _types(part)
    if not get_args(hint) and hint not in (type(None), ...):
        yield hint


def run_command(words: list[str], progress: Callable[..., None]) -> dict[str, Any]:
    """Run a command here, for the JSON that it prints, its notices and any error."""
    from nearwise.cli import app

    printed, error = io.StringIO(), ""
    console.follower.set(progress)
    try:
        with (
            collecting_notices() as heard,
            redirect_stdout(printed),
            redirect_stderr(io.StringIO()),
            console.speaking(words),
        ):
            app(words, exit_on_error=False, print_error=False)
    except CoercionError as mistake:  # whose own message names Python's types
        argument, token = mistake.argument, mistake.token
        error = str(mistake)
        if argument and token:
            option = commands()[words[0]].options[argument.name.removeprefix("--")]
            error = f"{argument.name} cannot be {token.value!r}. {option.help}"
    except (InputError, CycloptsError) as mistake:
        error = str(mistake)
    result = json.loads(printed.getvalue() or "null") if "--json" in words else None
    return {"result": result, "notices": list(dict.fromkeys(map(str, heard))), "error": error}
