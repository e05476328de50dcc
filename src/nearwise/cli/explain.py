"""``nearwise explain``."""

from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from nearwise.cli import console
from nearwise.cli.options import Data, Flag, MachineOptions, Many, ReadingOptions, SavedModel, Typed
from nearwise.errors import InputError
from nearwise.io.options import ReadOptions

if TYPE_CHECKING:
    from nearwise.model import Explanation

_MAX_UNASKED = 10  # rows explained without --row


def explain(
    model: SavedModel,
    data: Data | None = None,
    /,
    *,
    row: Annotated[tuple[int, ...], Parameter(consume_multiple=True)] = (),
    typed: Typed = (),
    target: Annotated[str | None, Parameter(alias="-t")] = None,
    max_listed: int | None = None,
    without: Many = (),
    json: Flag = False,
    machine: MachineOptions = MachineOptions(),
    reading: ReadingOptions = ReadOptions(),
) -> None:
    """Show the neighbours behind a prediction, and whether to trust it.

    Parameters
    ----------
    data
        The rows: a file, a folder of Parquet files, or - for standard input. By default the
        training table.
    row
        Which row to explain, counting from 1. Give several for several.
    target
        With several targets, which one. By default each.
    max_listed
        How many neighbours to list: by default 10, or k + 50 in JSON. The others share a line.
    without
        Training rows to strike out, so that the next nearest take their place: their IDs or, if
        the model has no --id, their numbers.
    json
        Print the neighbours, the checks and the other rules' predictions as JSON.
    """
    from nearwise.cli.queries import joined, open_here, read_queries

    fitted = open_here(model, machine)
    names = [response.name for response in fitted.responses] if target is None else [target]
    frame = None
    if data or typed:
        frame = joined(fitted, list(read_queries(fitted, data, reading, typed, names))).frame()
    count = frame.height if frame else fitted.n_rows
    if not row and not 0 < count <= _MAX_UNASKED:
        raise InputError(
            f"The table has {count:,} rows. Say which to explain with --row N, or check them all "
            "with predict --checks."
        )
    asked: dict[str, Any] = {"first": 1, "leave_out": True, "without": without}
    results = [(n, fitted.explain(frame, row or None, n, max_listed, **asked)) for n in names]
    with console.progress("Explaining"):
        for _, why in results:
            why.checks  # noqa: B018 - the slow part, done before anything is printed
    if json:
        console.say_json(console.by_target([_plain(name, why) for name, why in results]))
    else:
        _print([why for _, why in results])


def _plain(target: str, why: "Explanation") -> dict[str, Any]:
    sentences = [why.sentences(position) for position in range(len(why))]
    tables = {"checks": why.checks, "neighbors": why.neighbors, "what_if": why.what_if}
    return {"target": target, "sentences": sentences, **tables}


def _print(explanations: list["Explanation"]) -> None:
    for position in range(len(explanations[0])):
        for why in explanations:
            if position or why is not explanations[0]:
                console.say()
            headline, *lines = why.sentences(position)
            console.say(headline, *(f"  {line}" for line in lines), "")
            console.say_table(*why.neighbor_grid(position))
