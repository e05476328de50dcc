"""Reading a file for a saved model, and the columns that predictions add to it."""

import csv
import io
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nearwise.errors import InputError, listed, notify, option, unknown_name
from nearwise.model.cases import Response
from nearwise.model.fitset import FitSet
from nearwise.model.settings import invalid
from nearwise.space.frame import Frame, result_table
from nearwise.tables import Reading, ReadOptions, read, read_batches, unused_name


def read_for(
    fits: FitSet, data: Path, options: ReadOptions, also: Sequence[str] = ()
) -> tuple[Reading, Frame]:
    """Read the columns that the model needs, and those in `also`, as training typed them."""
    return _batch(read(data, options, _formats(fits), _needed(fits, also)))


def stream_for(
    fits: FitSet, data: Path, options: ReadOptions, also: Sequence[str] = ()
) -> tuple[Iterator[tuple[Reading, Frame]], Frame | None]:
    """`read_for` batch by batch, and the whole file if it is the training table, in that order."""
    readings = read_batches(data, options, _formats(fits), _needed(fits, also))
    ahead: deque[tuple[Reading, Frame]] = deque()
    rows = 0
    while rows <= len(fits.table) and (reading := next(readings, None)):
        ahead.append(_batch(reading))
        rows += len(reading.table)
    training = None
    if rows == len(fits.table):
        for _, frame in ahead:
            fits.queries(frame)  # so that an error names its own batch's line
        table = pl.concat([reading.table for reading, _ in ahead], how="vertical_relaxed")
        if (order := fits.training_rows(fits.queries(Frame(table)))) is not None:
            training = Frame(table[np.argsort(order)], lambda _: str(data))
    return chain((ahead.popleft() for _ in range(len(ahead))), map(_batch, readings)), training


def _batch(reading: Reading) -> tuple[Reading, Frame]:
    for note in reading.notes:
        notify(note)
    return reading, Frame(reading.table, reading.place)


def _needed(fits: FitSet, also: Sequence[str]) -> set[str] | None:
    return {*fits.needed, *also} if fits.named else None


def _formats(fits: FitSet) -> dict[str, Any]:
    """How training typed each column. A model fitted in Python knows only their kinds."""
    fields = [*fits.table.fields, *fits.extras.fields] if fits.named else []
    kinds = {f.name: {"type": "text" if f.has_levels else f.kind} for f in fields}
    return {name: kinds[name] for name in fits.needed if name in kinds} | fits.origin.formats


def read_cases(
    fits: FitSet, data: Path | None, typed: Sequence[str], options: ReadOptions
) -> tuple[Reading, Frame]:
    """Read a file, or one case typed as COLUMN=VALUE items."""
    if (data is None) == (not typed):
        raise InputError("Give a file of rows, or one case as --set COLUMN=VALUE, but not both.")
    if data is not None:
        return read_for(fits, data, options)
    case = dict.fromkeys(fits.needed, "")
    for item in typed:
        # A column's name may itself hold "=".
        name = max((n for n in case if item.startswith(f"{n}=")), key=len, default=None)
        if "=" not in item:
            raise invalid("set", item, "COLUMN=VALUE")
        if name is None:
            raise unknown_name("predictor", item.partition("=")[0], case)
        if case[name]:
            raise InputError(f"--set gives {name!r} twice. Give each column once.")
        case[name] = item[len(name) + 1 :]
    for name in (fits.roles[role] for role in ("exposure", "offset") if role in fits.roles):
        if not case[name]:
            raise InputError(
                f"The prediction depends on {name!r}. Add {option('set', name + '=1')}."
            )
    if unset := [name for name, value in case.items() if not value.strip()]:
        notify(f"No value is set for {listed(unset)}, which will count as missing.")
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([case, case.values()])
    text.seek(0)
    text.name = "--set"
    layout = replace(options, separator=",", header=True, skip_top=0, skip_bottom=0)
    reading = read(text, layout, _formats(fits))
    return reading, Frame(reading.table, lambda _: "--set")


def for_response(fits: FitSet, response: Response, columns: Mapping[str, Any]) -> dict[str, Any]:
    """Result columns, whose names end in the target's if there are several."""
    suffix = f"_{response.name}" if len(fits.responses) > 1 else ""
    return {name + suffix: values for name, values in columns.items()}


def prediction_columns(
    response: Response, estimates: np.ndarray, probabilities: bool
) -> dict[str, np.ndarray]:
    columns = {"prediction": response.restore(response.decide(estimates))}
    if probabilities and response.classes:
        labels = response.field.levels
        columns |= {f"probability_{label}": p for label, p in zip(labels, estimates.T, strict=True)}
    return columns


def beside_input(reading: Reading, columns: Mapping[str, Any]) -> Any:
    """The file's cells as they were written, followed by new columns under unused names."""
    taken, added = set(reading.cells.columns), {}
    for name, values in columns.items():
        if (free := unused_name(name, taken)) != name:
            notify(f"The table already has a column {name!r}, so the new one is {free!r}.")
        taken.add(free)
        added[free] = values
    return reading.cells.hstack(result_table(added, "polars"))
