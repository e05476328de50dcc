"""``nearwise predict``."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from nearwise.cli.inputs.options import (
    Data,
    MachineOptions,
    ReadingOptions,
    ResultOptions,
    Scheduler,
)
from nearwise.cli.outputs import console
from nearwise.errors import notify
from nearwise.files import check_outputs
from nearwise.tables.options import ReadOptions

_WORKBOOK_LEVEL = 0.9


def predict(
    model: Path,
    data: Data | None = None,
    /,
    *,
    output: Data | None = None,
    typed: Annotated[tuple[str, ...], Parameter(name="--set")] = (),
    results: ResultOptions = ResultOptions(),
    machine: MachineOptions = MachineOptions(),
    scheduler: Scheduler = None,
    reading: ReadingOptions = ReadOptions(),
) -> None:
    """Add a prediction to every row of a table.

    Parameters
    ----------
    model
        A file saved by fit --model.
    data
        The rows to predict: a file of any length, a folder of Parquet files, or - for standard
        input.
    output
        A .csv, .parquet or .xlsx file to write. By default CSV goes to standard output. A workbook
        also gets intervals, flags and a sheet of each row's neighbours.
    typed
        COLUMN=VALUE, to predict one case without a file. Repeat it for each column.
    """
    check_outputs([output], [model, data])
    from nearwise.cli.inputs.queries import read_cases, stream_for
    from nearwise.cli.outputs.predictions import Predictions, write_with_neighbors
    from nearwise.model.file import load
    from nearwise.tables import check_destination, writing_batches

    check_destination(output)
    if scheduler is not None or model.is_dir():
        from nearwise.cli.inputs import distributed

        distributed.refuse(asdict(replace(results, probabilities=False)))
        with distributed.opened(model, machine, scheduler) as fits:
            distributed.predict(fits, data, typed, output, results, reading)
        return
    fits = load(model, machine.n_jobs, machine.device)
    is_workbook = output is not None and output.suffix.lower() == ".xlsx"
    if is_workbook:
        level = _WORKBOOK_LEVEL if results.interval is None else results.interval
        results = replace(results, interval=level, checks=True, probabilities=True)
    predictions = Predictions(fits, results)
    if data is None or typed:
        batches, training = iter([read_cases(fits, data, typed, reading)]), None
    else:
        batches, training = stream_for(fits, data, reading)
    if training:
        notify(
            "This is the training table, so each row is its own nearest neighbour and the "
            "predictions flatter the model. fit --predictions saves each row predicted from the "
            "others."
        )
    batches = console.tracked(batches, "Predicting")
    if output and is_workbook:
        write_with_neighbors(predictions, batches, output)
    else:
        with writing_batches(output) as write:
            for source, frame in batches:
                write(predictions.beside(source, fits.queries(frame)), source)
    predictions.notify_if_far()
