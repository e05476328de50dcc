"""``nearwise fit``."""

import sys
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nearwise.cli import console
from nearwise.cli.options import (
    ComparisonOptions,
    DataOrUrl,
    DistanceOptions,
    Json,
    MachineOptions,
    ModelOptions,
    ReadingOptions,
    Records,
    Scheduler,
)
from nearwise.errors import InputError
from nearwise.io.files import check_outputs
from nearwise.io.options import ReadOptions

if TYPE_CHECKING:
    from nearwise.model import TableModel


def fit(
    data: DataOrUrl,
    /,
    *more: Path,
    options: ModelOptions,
    model: Path | None = None,
    report: Path | None = None,
    rows: Records = True,
    predictions: Path | None = None,
    relativities: Path | None = None,
    corrections: Path | None = None,
    json: Json = False,
    comparing: ComparisonOptions = ComparisonOptions(),
    distance: DistanceOptions = DistanceOptions(),
    machine: MachineOptions = MachineOptions(),
    scheduler: Scheduler = None,
    reading: ReadingOptions = ReadOptions(),
) -> None:
    """Learn from a table, and say how well the model predicts.

    Parameters
    ----------
    data
        The table: CSV, a workbook, Parquet and more, or - for standard input.
    more
        Further files with the same columns, whose rows follow.
    model
        Save the model to this file.
    report
        Save a report to this HTML file.
    predictions
        Save the table with each row predicted from the other rows.
    relativities
        Save a table of each column's effect, by value.
    corrections
        Apply this review list from audit before fitting. DATA itself is not changed.
    """
    from nearwise.cli.predictions import beside_input
    from nearwise.cli.queries import refuse_on_cluster
    from nearwise.cli.summary import print_summary
    from nearwise.cli.training import prepare
    from nearwise.compiling.ahead import compiling_ahead
    from nearwise.io import check_destination, write_table
    from nearwise.model import TableModel, as_frame

    cluster: Any = nullcontext()
    if scheduler is None:
        check_outputs([model, report, predictions, relativities], [data, *more, corrections])
        check_destination(predictions)
        check_destination(relativities)
    else:
        if more:
            raise InputError(f"A cluster reads one folder of Parquet files. Move {more[0]} there.")
        files = {"report": report, "predictions": predictions, "corrections": corrections}
        refuse_on_cluster(files | {"relativities": relativities} | asdict(comparing))
        cluster = TableModel.cluster(scheduler, model)
    if comparing.compare:
        distance = replace(distance, exclude=(*distance.exclude, comparing.compare))
    with cluster, compiling_ahead(machine.n_jobs):
        on_cluster = scheduler is not None
        training = prepare(
            data, options, distance, machine, reading, comparing.columns, on_cluster, more
        ).corrected(corrections)
        names = training.reading.table.columns
        segments = comparing.segments(names)
        wanted = filter(None, [comparing.compare, *(name for name, _ in segments)])
        # Resolved before the wait for the fit
        compared = list(map(as_frame(training.reading.table).resolve, wanted))
        with console.progress("Fitting"):
            # The file takes as much memory as the model. Each part of it is freed once it is used.
            training = training if predictions else training.keeping(names)
            learn = training.prepared()
            training = training if predictions else training.keeping([names[0], *compared])
            if pyarrow := sys.modules.get("pyarrow"):  # whose pool would keep the freed columns
                pyarrow.default_memory_pool().release_unused()
            fitted, source = learn(), training.reading
            table = as_frame(source.table, source.place)
            summary = fitted.describe(comparing.compare, segments, table)
            predicted = fitted.training_prediction_columns() if predictions else None
            effects = _relativities(fitted) if relativities else None
            if report:
                from nearwise.report import write_report

                write_report(fitted, report, rows, comparing.compare, segments, table)
            if model:
                fitted.save(model)
    if predicted is not None:
        write_table(beside_input(source, predicted, fitted), predictions, source)
    if effects is not None:
        write_table(effects, relativities, source)
    if uses := summary.get("columns"):  # the model does not name the columns that --features omits
        merged = {name: field.name for field in fitted.schema.fields for name in field.sources}
        names = [merged.get(name, name) for name in names]
        summary["columns"] = {name: uses.get(name, "left out as asked") for name in names}
    (console.say_json if json else print_summary)(summary)
    tables = {"predictions": predictions, "relativities": relativities}
    for what, path in {"model": model, **tables, "report": report}.items():
        if path:
            console.tell(f"Saved the {what} to {'the folder ' if scheduler else ''}{path}.")


def _relativities(model: "TableModel") -> Any:
    """Of several targets, one below another."""
    import polars as pl

    tables = {each.name: model.relativities(each.name) for each in model.responses}
    if len(tables) == 1:
        return tables.popitem()[1]
    named = [table.select(pl.lit(name).alias("target"), pl.all()) for name, table in tables.items()]
    return pl.concat(named, how="diagonal_relaxed")
