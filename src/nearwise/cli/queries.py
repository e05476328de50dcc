"""Opening a saved model, and reading rows for it from a file or from `--set`."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from nearwise.cli import console
from nearwise.cli.options import MachineOptions
from nearwise.errors import InputError, listed, notify, option, unknown_name
from nearwise.io import Reading, ReadOptions, read_batches
from nearwise.io.entries import read_entries
from nearwise.io.notes import notify_all
from nearwise.model import TableModel, as_frame
from nearwise.params import invalid
from nearwise.threads import reporting_progress


class Batch(NamedTuple):
    reading: Reading  # of the file, to be written back beside the results
    table: pl.DataFrame  # its typed columns, and any from --set
    place: Callable[[int], str]

    def frame(self) -> Any:
        return as_frame(self.table, self.place)


def read_queries(
    model: TableModel,
    data: Path | str | None,
    options: ReadOptions,
    typed: Sequence[str] = (),
    also: Sequence[str] = (),
    read: Callable[..., Iterator[Reading]] = read_batches,
) -> Iterator[Batch]:
    """A file's batches, with the columns that the model needs and those in `also`.

    `typed` has COLUMN=VALUE items: columns that the file lacks or, without a file, one case.
    """
    values = _assigned(model, typed)
    if data is None:
        case = _read_row(model, _whole_case(model, values), options)
        yield Batch(case, case.table, lambda _: "--set")
        return
    if blank := [name for name, value in values.items() if not value.strip()]:
        raise InputError(f"--set gives {listed(blank)} no value. Write one after the =.")
    constants = _read_row(model, values, options).table if values else pl.DataFrame()
    needed = {*model.schema.needed, *also} if model.schema.named else None
    for reading in read(data, options, model.formats, needed):
        notify_all(reading.notes)
        if both := [name for name in values if name in reading.table]:
            raise InputError(
                f"{data} already has {listed(both)}. --set only adds a column, so leave it out, "
                "or remove the column from the file."
            )
        added = (column.new_from_index(0, len(reading.table)) for column in constants)
        yield Batch(reading, reading.table.with_columns(added), reading.place)


def read_settings(model: TableModel, typed: Sequence[str], options: ReadOptions) -> dict[str, Any]:
    """COLUMN=VALUE items for some of the model's columns."""
    values = _assigned(model, typed)
    return _read_row(model, values, options).table.row(0, named=True) if values else {}


def joined(model: TableModel, batches: Sequence[Batch]) -> Batch:
    """The batches as one."""
    if len(batches) == 1:
        return batches[0]
    for batch in batches:
        model.schema.queries(batch.frame())  # so that an error names its own batch's line
    table = pl.concat([batch.table for batch in batches], how="vertical_relaxed")
    return Batch(batches[0].reading, table, lambda _: batches[0].reading.name)


def look_ahead(model: TableModel, batches: Iterator[Batch]) -> tuple[Iterator[Batch], Batch | None]:
    """The same batches, and all of them as one if they are as long as the training table."""
    ahead: deque[Batch] = deque()
    rows = 0
    while rows <= model.n_rows and (batch := next(batches, None)):
        ahead.append(batch)
        rows += len(batch.table)
    whole = joined(model, ahead) if rows == model.n_rows else None
    return chain((ahead.popleft() for _ in range(len(ahead))), batches), whole


def _assigned(model: TableModel, typed: Sequence[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for item in typed:
        # A column's name may itself hold "=".
        name = max(
            (n for n in model.schema.needed if item.startswith(f"{n}=")), key=len, default=None
        )
        if "=" not in item:
            raise invalid("set", item, "COLUMN=VALUE")
        if name is None:
            raise unknown_name("predictor", item.partition("=")[0], model.schema.needed)
        if name in values:
            raise InputError(f"--set gives {name!r} twice. Give each column once.")
        values[name] = item[len(name) + 1 :]
    return values


def _whole_case(model: TableModel, values: dict[str, str]) -> dict[str, str]:
    """Every column that the model needs, empty where it has no value."""
    if not any(value.strip() for value in values.values()):
        raise InputError("Give a file of rows after the model, or one case as --set COLUMN=VALUE.")
    case = dict.fromkeys(model.schema.needed, "") | values
    for role, example in {"exposure": "1", "offset": "AMOUNT"}.items():
        if (name := model.schema.roles.get(role)) and not case[name]:
            advice = option("set", f"{name}={example}")
            raise InputError(f"The prediction depends on {name!r}. Add {advice}.")
    if unset := [name for name, value in case.items() if not value.strip()]:
        notify(
            "unset_columns", f"No value is set for {listed(unset)}, which will count as missing."
        )
    return case


def _read_row(model: TableModel, values: dict[str, str], options: ReadOptions) -> Reading:
    """Typed values, read as the training file's cells were."""
    cells = pl.DataFrame([pl.Series(name, [v or None], pl.String) for name, v in values.items()])
    return read_entries(cells, options, model.formats, "--set")


def tracked(batches: Iterable[Batch], description: str) -> Iterator[Batch]:
    """Pass on a file's batches, showing how much of it is done."""
    with console.progress_bar(description) as advance:
        start = 0.0
        for batch in batches:
            end = batch.reading.fraction_done

            def within(done: int, total: int, start: float = start, end: Any = end) -> None:
                advance(start + ((end or 0) - start) * done / total, end and 1)

            with reporting_progress(within):
                yield batch
            within(1, 1)
            start = end or 0.0


def batch_reader(data: str | None, scheduler: str | None) -> Callable[..., Iterator[Reading]]:
    """What reads the rows to predict: the cluster if they are at a URL, or else this machine."""
    if scheduler is None or "://" not in (data or ""):
        return read_batches
    return TableModel.read_batches_on_cluster


def open_here(model: Path, machine: MachineOptions) -> TableModel:
    """A model with all its training rows on this machine."""
    if model.is_dir():
        raise InputError(
            f"{model} is a folder, but this command needs a model file. A model that was fitted "
            "on a cluster can only predict, evaluate and explain."
        )
    return TableModel.load(model, machine.n_jobs, machine.device)


def refuse_on_cluster(given: Mapping[str, Any]) -> None:
    """Stop at the first of these options that has a value."""
    for name, value in given.items():
        if not (value is None or value is False or value == ()):
            raise InputError(
                f"{option(name)} needs the model on one machine, and this one is on a cluster. "
                "Leave it out."
            )
