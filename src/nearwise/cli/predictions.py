"""A file's rows with the model's columns beside them and, in a workbook, their neighbours."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nearwise.cli.queries import Batch
from nearwise.errors import notify
from nearwise.io import Reading, typed_cells, unused_name, write_workbook
from nearwise.io.writing.xlsx import check_sheet_size, rounded_format
from nearwise.model import TableModel, as_table
from nearwise.wording import as_given, counted

NEIGHBORS_LISTED = 10  # per row; the rest of the weight gets one line per class
MAX_ROWS_WITH_NEIGHBORS = 20_000
_DIFFERENCES = 3  # named for each neighbour: as many as one cell shows
_SHARE = "0.00%"

ByTarget = Mapping[str, Mapping[str, Any]]  # the model's columns


def beside_input(source: Reading, by_target: ByTarget, model: TableModel) -> pl.DataFrame:
    """The rows as they were written, and then the new columns.

    Those take unused names, which end in the target's if there are several.
    """
    taken, added = set(source.cells.columns), {}
    for response in model.responses:
        for name, values in by_target[response.name].items():
            if name == "prediction_set":
                values = _spell_sets(values, response.classes, response.order)
            if len(by_target) > 1:
                name = f"{name}_{response.name}"
            if (free := unused_name(name, taken)) != name:
                notify(
                    "renamed_column",
                    f"The table already has a column {name!r}, so the new one is {free!r}.",
                )
            taken.add(free)
            added[free] = values
    return source.cells.hstack(as_table(added))


def _spell_sets(members: np.ndarray, classes: tuple[Any, ...], order: np.ndarray) -> pl.Series:
    """(m, classes) booleans as "fail | retest"."""
    labels = [pl.when(pl.Series(members[:, c])).then(pl.lit(str(classes[c]))) for c in order]
    return pl.select(pl.concat_str(labels, separator=" | ", ignore_nulls=True)).to_series()


def write_with_neighbors(
    model: TableModel, predicted: Iterable[tuple[Batch, ByTarget]], path: Path
) -> None:
    """Write a sheet of the batches' rows and predictions, and one of each target's neighbours."""
    parts, asked, filled = [], [], []
    for batch, by_target in predicted:
        asked.append(batch.frame())
        source = batch.reading
        parts.append(source.lined_up(typed_cells(beside_input(source, by_target, model), source)))
        filled.append(source.lined_up(pl.int_range(len(batch.table), eager=True).to_frame()))
        check_sheet_size(sum(map(len, parts)), parts[0].width)
    table = pl.concat(parts, how="vertical_relaxed")
    added = table[:, source.table.width :]
    sheets, formats = {"predictions": table}, {"predictions": _formats(model, added, by_target)}
    if len(table) > MAX_ROWS_WITH_NEIGHBORS:
        notify(
            "no_neighbor_sheet",
            f"Past {MAX_ROWS_WITH_NEIGHBORS:,} rows, a workbook has no sheet of neighbours.",
        )
    else:
        # The sheet keeps the file's empty rows, and each query is numbered as it lies there.
        places = pl.concat(filled).to_series().is_not_null().arg_true().to_numpy()
        for number, response in enumerate(model.responses, 1):
            columns = model.neighbor_columns(asked, response.name, NEIGHBORS_LISTED)
            queries = places[columns.pop("query") - 1]
            sheet = as_table({"query": queries + 1} | _in_brief(model, columns))
            if (id := model.schema.roles.get("id", "")) in source.table:
                sheet.insert_column(1, table[id].gather(queries).alias("query_id"))
            name = f"neighbours {number}" if len(model.responses) > 1 else "neighbours"
            sheets[name], formats[name] = sheet, {"weight": _SHARE}
    write_workbook(sheets, path, formats)


def _formats(model: TableModel, added: pl.DataFrame, by_target: ByTarget) -> dict[str, str]:
    """Of the columns that `beside_input` has `added`, whatever it had to call them."""
    formats: dict[str, str] = {}
    free_names = iter(added.columns)
    for response in model.responses:
        names = {name: next(free_names) for name in by_target[response.name]}
        formats |= {names[name]: _SHARE for name in names if name.startswith("probability_")}
        if not response.classes:  # rounded alike, and finely enough to tell them apart
            amounts = [names[name] for name in ("prediction", "lower", "upper")]
            formats |= dict.fromkeys(amounts, rounded_format(added[amounts].unpivot()["value"]))
    return formats


def _in_brief(model: TableModel, columns: dict[str, Any]) -> dict[str, Any]:
    """The table of neighbours, with one cell for the predictors that add most to the distance.

    That table ends in each predictor's value, or a place's km, and then each one's part.
    """
    fields, names = model.schema.fields, list(columns)
    values = names[-2 * len(fields) : -len(fields)]
    parts = np.column_stack([columns[name] for name in names[-len(fields) :]])
    largest = np.argsort(-parts, axis=1, kind="stable")[:, :_DIFFERENCES]

    def difference(line: int, position: int) -> str:
        field = fields[position]
        if field.width or field.kind == "place":
            return field.name
        return f"{field.name}: {as_given(columns[values[position]][line])}"

    differences = [
        f"({counted(columns['count'][line], 'more row')})"
        if columns["row"][line] is None
        else "; ".join(difference(line, at) for at in positions if parts[line, at] > 0)
        for line, positions in enumerate(largest.tolist())
    ]
    degrees = {name for field in fields for name in field.sources}
    kept = [name for name in names[: -2 * len(fields)] if name not in degrees]
    kept += [name for name, field in zip(values, fields, strict=True) if field.kind == "place"]
    return {name: columns[name] for name in kept} | {
        "differs_most_in": np.array(differences, object)
    }
