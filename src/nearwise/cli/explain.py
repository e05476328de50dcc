"""``nearwise explain``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from nearwise.cli.inputs.options import Data, Flag, MachineOptions, ReadingOptions
from nearwise.cli.outputs import console
from nearwise.errors import InputError, notify, unknown_name
from nearwise.tables.options import ReadOptions

if TYPE_CHECKING:
    from nearwise.diagnostics.explain.explanation import Explanation

_MOST_UNASKED = 10  # rows explained without --row


def explain(
    model: Path,
    data: Data | None = None,
    /,
    *,
    row: Annotated[tuple[int, ...], Parameter(consume_multiple=True)] = (),
    typed: Annotated[tuple[str, ...], Parameter(name="--set")] = (),
    target: str | None = None,
    max_listed: int | None = None,
    json: Flag = False,
    machine: MachineOptions = MachineOptions(),
    reading: ReadingOptions = ReadOptions(),
) -> None:
    """Show the neighbours behind a prediction, and whether to trust it.

    Parameters
    ----------
    model
        A file saved by fit --model.
    data
        The table that holds the row, or - for standard input. By default the training table.
    row
        Which row to explain, counting from 1. Give several for several.
    typed
        COLUMN=VALUE, repeated, to explain one case without a file.
    target
        With several targets, which one. By default each.
    max_listed
        How many neighbours to list: by default 10, or k + 50 in JSON. The others share a line.
    json
        Print the neighbours, the checks and the other rules' predictions as JSON.
    """
    import numpy as np

    from nearwise.cli.inputs.queries import read_cases, read_for
    from nearwise.diagnostics.explain.choosing import chosen_rows, recognised_rows
    from nearwise.diagnostics.explain.explanation import Explanation
    from nearwise.model.file import load
    from nearwise.model.settings import invalid

    if max_listed is not None and max_listed < 1:
        raise invalid("max_listed", max_listed, "a whole number from 1 up")
    fits = load(model, machine.n_jobs, machine.device)
    names = [response.name for response in fits.responses]
    if target is not None and target not in names:
        raise unknown_name("target", target, names)
    frame = None
    if typed:
        _, frame = read_cases(fits, data, typed, reading)
    elif data:
        _, frame = read_for(fits, data, reading, names)
    queries = fits.training_queries() if frame is None else fits.queries(frame)
    count = len(queries.values)
    if not row and not 0 < count <= _MOST_UNASKED:
        raise InputError(
            f"The table has {count:,} rows. Say which to explain with --row N, or check them all "
            "with predict --checks."
        )
    rows = chosen_rows("row", row, count, first=1) if row else None

    results = []
    for response in (r for r in fits.responses if target in (None, r.name)):
        own = np.arange(count) if frame is None else recognised_rows(fits, response, queries, frame)
        if own is not None and frame is not None:
            notify("This is the training table, so each row is left out of its own prediction.")
        why = Explanation(fits, response, queries, own, 1, rows=rows, most=max_listed, frame=frame)
        results.append((response.name, why))
    with console.progress("Explaining"):
        for _, why in results:
            why.checks  # noqa: B018 - the slow part, done before anything is printed
    if json:
        content = [{"target": name, **_plain(why)} for name, why in results]
        console.say_json(content[0] if len(content) == 1 else {"targets": content})
    else:
        _print([why for _, why in results])


def _plain(why: "Explanation") -> dict[str, Any]:
    from polars.selectors import temporal

    tables = {"checks": why.checks, "neighbors": why.neighbors, "what_if": why.what_if}
    return {
        "sentences": [why.sentences(position) for position in range(len(why))],
        **{n: table.with_columns(temporal().cast(str)).to_dicts() for n, table in tables.items()},
    }


def _print(explanations: list["Explanation"]) -> None:
    for position in range(len(explanations[0])):
        for why in explanations:
            if position or why is not explanations[0]:
                console.say()
            headline, *lines = why.sentences(position)
            console.say(headline, *(f"  {line}" for line in lines), "")
            console.say_table(*why.neighbor_grid(position))
