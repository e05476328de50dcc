"""``nearwise explain``."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from nearwise.cli import console
from nearwise.cli.options import (
    Data,
    Flag,
    MachineOptions,
    Many,
    ReadingOptions,
    SavedModel,
    Scheduler,
)
from nearwise.errors import InputError, option
from nearwise.io.files import check_outputs
from nearwise.io.options import ReadOptions
from nearwise.wording import as_given, counted

if TYPE_CHECKING:
    from nearwise.model import Explanation, TableModel

_MAX_UNASKED = 10  # rows explained without --row


def explain(
    model: SavedModel,
    data: Data | None = None,
    /,
    *,
    row: Annotated[tuple[int, ...], Parameter(consume_multiple=True)] = (),
    typed: Annotated[tuple[str, ...], Parameter(name="--set")] = (),
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    interval: float = 0.9,
    label: tuple[str, ...] = (),
    target: Annotated[str | None, Parameter(alias="-t")] = None,
    max_listed: int | None = None,
    without: Many = (),
    json: Flag = False,
    machine: MachineOptions = MachineOptions(),
    scheduler: Scheduler = None,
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
    typed
        COLUMN=VALUE, repeated: one case without a file, or a column that the file lacks. With
        --row, what if the row had this value.
    output
        Write a sheet to send, with a page for each case: FILE.html or FILE.xlsx.
    interval
        The share of outcomes that a sheet's range covers.
    label
        The words that a sheet shows for a name or a code: COLUMN=TEXT or COLUMN:CODE=TEXT. May be
        repeated.
    target
        With several targets, which one. By default each.
    max_listed
        How many neighbours to list: by default 10, or k + 50 in JSON. The others share a line.
    without
        Training rows to strike out, so that the next nearest take their place: their IDs or, if
        the model has no --id, their numbers.
    json
        Print the neighbours, adjustments, checks and other rules' predictions as JSON.
    """
    from nearwise.model import TableModel
    from nearwise.report.sheet import sheet_kind, write_sheets

    if output:
        check_outputs([output], [model, data])
        sheet_kind(output)
    if label and not output:
        raise InputError("--label words a sheet. Add --output FILE.html, or leave it out.")
    if scheduler and not model.is_dir():
        raise InputError(
            f"{model} is a model file, which is explained here. Leave out --scheduler."
        )
    with TableModel.opened(model, machine.n_jobs, machine.device, scheduler) as fitted:
        if fitted.is_partitioned and not data and (row or not typed):
            raise InputError(
                "The training rows are on the cluster. Give a file of rows to explain."
            )
        labels = _labels(fitted, label)
        names = [response.name for response in fitted.responses] if target is None else [target]
        frame, changes = _cases(fitted, data, reading, typed, names, what_if=bool(row))
        count = frame.height if frame else fitted.n_rows
        if not (row or output) and not 0 < count <= _MAX_UNASKED:
            raise InputError(
                f"The table has {count:,} rows. Say which to explain with --row N, or check them "
                "all with predict --checks."
            )
        asked: dict[str, Any] = {"first": 1, "leave_out": True, "without": without}
        asked["changes"] = changes
        results = [(n, fitted.explain(frame, row or None, n, max_listed, **asked)) for n in names]
        if output:
            with console.progress("Writing"):
                write_sheets([why for _, why in results], output, interval, labels)
            console.tell(f"Saved {counted(len(results) * len(results[0][1]), 'page')} to {output}.")
            if "id" not in fitted.schema.roles and (found := fitted.schema.naming):
                console.tell(
                    f"The comparables are named by row. To name them by {found[0]!r}, fit with "
                    f"{option('id', found[0])}."
                )
            if not json:
                return
        with console.progress("Explaining"):
            for _, why in results:
                why.checks  # noqa: B018 - the slow part, done before anything is printed
        if json:
            console.say_json(console.by_target([_plain(name, why) for name, why in results]))
        else:
            _print([why for _, why in results])


def _labels(model: "TableModel", items: Sequence[str]) -> dict[str, str]:
    """Texts by name or code. Either side may hold "=", as in "<=50K" or "Grade (1=poor)"."""
    fields = [*model.schema.fields, *(response.field for response in model.responses)]
    known = {*model.schema.inputs, *(field.name for field in fields)}
    known |= {f"{f.name}:{as_given(level)}" for f in fields if items for level in f.levels}
    labels = {}
    for item in items:
        if not (cuts := [at for at, sign in enumerate(item) if at and sign == "="]):
            raise InputError(f"--label has {item!r}, but must be COLUMN=TEXT or COLUMN:CODE=TEXT.")
        cut = max((at for at in cuts if item[:at] in known), default=cuts[0])
        labels[item[:cut]] = item[cut + 1 :]
    return labels


def _cases(
    model: "TableModel",
    data: Path | None,
    reading: ReadOptions,
    typed: tuple[str, ...],
    targets: list[str],
    what_if: bool,
) -> tuple[Any, dict[str, Any]]:
    """The rows, or None for the training table's, and what --set changes in them."""
    import polars as pl

    from nearwise.cli.queries import joined, read_queries, read_settings

    changes = read_settings(model, typed, reading) if what_if else {}
    if not data and (what_if or not typed):
        return None, changes
    also = [*targets, *model.schema.naming]
    batches = list(read_queries(model, data, reading, () if what_if else typed, also))
    lacking = [name for name in changes if name not in batches[0].table]
    added = [pl.lit(changes.pop(name)).alias(name) for name in lacking]
    batches = [batch._replace(table=batch.table.with_columns(added)) for batch in batches]
    return joined(model, batches).frame(), changes


def _plain(target: str, why: "Explanation") -> dict[str, Any]:
    sentences = [why.sentences(position) for position in range(len(why))]
    tables = {"checks": why.checks, "neighbors": why.neighbors}
    tables |= {"adjustments": why.adjustments, "what_if": why.what_if}
    grids = [why.neighbor_grid(position)._asdict() for position in range(len(why))]
    return {"target": target, "sentences": sentences, **tables, "grids": grids}


def _print(explanations: list["Explanation"]) -> None:
    for position in range(len(explanations[0])):
        for why in explanations:
            if position or why is not explanations[0]:
                console.say()
            headline, *lines = why.sentences(position)
            console.say(headline, *(f"  {line}" for line in lines), "")
            console.say_table(*why.neighbor_grid(position))
