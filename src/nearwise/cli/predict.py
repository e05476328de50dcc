"""``nearwise predict``."""

from dataclasses import asdict, replace

from nearwise.cli.options import (
    DataOrUrl,
    MachineOptions,
    Output,
    ReadingOptions,
    ResultOptions,
    SavedModel,
    Scheduler,
    Typed,
)
from nearwise.errors import InputError, notify
from nearwise.io.files import check_outputs
from nearwise.io.options import ReadOptions

_WORKBOOK_LEVEL = 0.9


def predict(
    model: SavedModel,
    data: DataOrUrl | None = None,
    /,
    *,
    output: Output = None,
    typed: Typed = (),
    results: ResultOptions = ResultOptions(),
    machine: MachineOptions = MachineOptions(),
    scheduler: Scheduler = None,
    reading: ReadingOptions = ReadOptions(),
) -> None:
    """Add a prediction to every row of a table.

    Parameters
    ----------
    data
        The rows to predict: a file of any length, a folder of Parquet files, or - for standard
        input.
    output
        A .csv, .parquet or .xlsx file to write. By default CSV goes to standard output. A workbook
        also gets intervals, flags and a sheet of each row's neighbours.
    """
    check_outputs([output], [model, data])
    from nearwise.cli.predictions import beside_input
    from nearwise.cli.queries import (
        batch_reader,
        look_ahead,
        read_queries,
        refuse_on_cluster,
        tracked,
    )
    from nearwise.io import check_destination, writing_batches
    from nearwise.model import TableModel

    check_destination(output)
    if on_cluster := scheduler is not None or model.is_dir():
        # A model file's copies on the workers send back only their estimates.
        asked = asdict(replace(results, probabilities=False))
        refuse_on_cluster({"checks": results.checks} if model.is_dir() else asked)
    is_workbook = output is not None and output.suffix.lower() == ".xlsx" and not on_cluster
    with TableModel.opened(model, machine.n_jobs, machine.device, scheduler) as fitted:
        if results.probabilities and fitted.params.task == "regression":
            raise InputError(
                "This model predicts amounts, which have no --probabilities. For their "
                "uncertainty, pass --interval 0.9, --lower or --upper instead."
            )
        if is_workbook:
            level = _WORKBOOK_LEVEL if results.interval is None else results.interval
            results = replace(results, interval=level, checks=True, probabilities=True)
        has_ranges = any(x is not None for x in (results.interval, results.lower, results.upper))
        only = on_cluster and not has_ranges
        predictor = fitted.batch_predictor(**asdict(results), estimates_only=only)
        batches = read_queries(fitted, data, reading, typed, read=batch_reader(data, scheduler))
        batches, whole = look_ahead(fitted, batches)
        if whole and fitted.is_training_table(whole.frame()):
            notify(
                "training_rows",
                "This is the training table, so each row is its own nearest neighbour and the "
                "predictions flatter the model. fit --predictions saves each row predicted from "
                "the others.",
            )
        predicted = (
            (batch, predictor.predict(batch.frame())) for batch in tracked(batches, "Predicting")
        )
        if output and is_workbook:
            from nearwise.cli.predictions import write_with_neighbors

            write_with_neighbors(fitted, predicted, output)
        else:
            with writing_batches(output) as write:
                for batch, by_target in predicted:
                    write(beside_input(batch.reading, by_target, fitted), batch.reading)
    predictor.finish()
