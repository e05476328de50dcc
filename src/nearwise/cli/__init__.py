"""The command line: one module a command, each of which parses, calls and prints.

They share `options`, `training` and `queries` on the way in, and `summary`, `predictions` and
`console` on the way out. A command imports NumPy, polars and all that needs them only once it runs,
so that `--help` is quick.
"""

import os
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

from nearwise import __version__
from nearwise.cli import console
from nearwise.cli.app import open_app
from nearwise.cli.audit import audit
from nearwise.cli.drift import drift
from nearwise.cli.evaluate import evaluate
from nearwise.cli.explain import explain
from nearwise.cli.fit import fit
from nearwise.cli.impute import impute
from nearwise.cli.inspect import inspect
from nearwise.cli.neighbors import neighbors
from nearwise.cli.predict import predict
from nearwise.cli.profile import optimize, profile
from nearwise.cli.report import report
from nearwise.cli.serve import serve
from nearwise.cli.update import update
from nearwise.errors import InputError
from nearwise.threads import environment_limit

app = App(
    name="nearwise",
    help="Predict a column of a table from the most similar past cases.",
    version=__version__,
    help_format="markdown",
    default_parameter=Parameter(negative_iterable=(), negative_none=(), show_default=False),
    result_action="return_value",
)
COMMANDS: list[Callable[..., int | None]]
COMMANDS = [fit, predict, explain, audit, evaluate, drift, update, report, neighbors, inspect]
COMMANDS += [profile, optimize, serve, impute]
for position, command in enumerate(COMMANDS):
    app.command(command, sort_key=position)
app.command(open_app, name="app", sort_key=-1)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status: 2 for a user's mistake, or for lost output."""
    # polars and the workbook reader keep to a container's quota, but not to OMP_NUM_THREADS.
    if limit := environment_limit():
        for name in ("POLARS_MAX_THREADS", "RAYON_NUM_THREADS"):
            os.environ.setdefault(name, str(limit))
    with console.guarded_streams() as failures:
        status = _run(sys.argv[1:] if arguments is None else list(arguments))
    return status or (2 if failures else 0)


def _run(arguments: list[str]) -> int:
    status = None
    try:
        with console.speaking(arguments):
            status = app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except (InputError, CycloptsError) as error:
        console.tell(f"error: {error}")
        return 2
    except MemoryError:
        console.tell("error: There is not enough memory. Use fewer rows or columns.")
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        pass
    return status or 0
