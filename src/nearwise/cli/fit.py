"""``nearwise fit``."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nearwise.cli.inputs.options import (
    ComparisonOptions,
    Data,
    DistanceOptions,
    Flag,
    MachineOptions,
    ModelOptions,
    ReadingOptions,
    Scheduler,
)
from nearwise.cli.outputs import console
from nearwise.files import check_outputs
from nearwise.tables.options import ReadOptions


def fit(
    data: Data,
    /,
    *,
    options: ModelOptions,
    model: Path | None = None,
    report: Path | None = None,
    rows: bool = True,
    predictions: Path | None = None,
    corrections: Path | None = None,
    json: Flag = False,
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
    model
        Save the model to this file.
    report
        Save a report to this HTML file.
    rows
        Whether the report shows individual records, as it does by default.
    predictions
        Save the table with each row predicted from the other rows.
    corrections
        Apply this review list from audit before fitting. DATA itself is not changed.
    json
        Print the results as JSON.
    """
    if scheduler is not None:
        from nearwise.cli.inputs import distributed

        files = {"report": report, "predictions": predictions, "corrections": corrections}
        distributed.refuse(files | asdict(comparing))
        distributed.fit(data, scheduler, model, json, options, distance, machine, reading)
        return
    check_outputs([model, report, predictions], [data, corrections])
    from nearwise.cli.inputs.queries import beside_input, for_response, prediction_columns
    from nearwise.cli.inputs.training import prepare
    from nearwise.cli.outputs.fit_summary import print_summary, summarise
    from nearwise.model.file import save
    from nearwise.scoring.evaluation import training_estimates
    from nearwise.scoring.experience import read_comparison
    from nearwise.tables import check_destination, write_table
    from nearwise.uncertainty import calibrate

    check_destination(predictions)
    if comparing.compare:
        distance = replace(distance, exclude=(*distance.exclude, comparing.compare))
    training = prepare(data, options, distance, machine, reading, comparing.columns)
    if corrections:
        from nearwise.cli.inputs.corrections import with_corrections

        training, _ = with_corrections(training, corrections)
    comparison = read_comparison(training.frame, comparing.compare, comparing.segment)
    columns: dict[str, Any] = {}
    with console.progress("Fitting"):
        fits = training.fit()
        summary = summarise(training, fits, comparison)
        for response in fits.responses if predictions else ():
            estimates = training_estimates(fits, response)
            columns |= for_response(fits, response, prediction_columns(response, estimates, True))
        if model:
            calibrate(fits)
        if report:
            from nearwise.report import write_report

            write_report(fits, report, rows, comparison)
    if model:
        save(fits, model)
    if predictions:
        write_table(beside_input(training.reading, columns), predictions, training.reading)
    if json:
        console.say_json(summary)
    else:
        print_summary(summary)
    for what, path in {"model": model, "predictions": predictions, "report": report}.items():
        if path:
            console.tell(f"Saved the {what} to {path}.")
