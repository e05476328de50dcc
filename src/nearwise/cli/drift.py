"""``nearwise drift``."""

from pathlib import Path

from nearwise.cli import console
from nearwise.cli.options import (
    Data,
    Json,
    MachineOptions,
    Many,
    ReadingOptions,
    SavedModel,
)
from nearwise.errors import InputError
from nearwise.io.files import check_outputs
from nearwise.io.options import ReadOptions

DRIFTED = 1  # the exit status, as diff has it: 0 for no difference, and 2 for trouble
_CHART_SUFFIXES = (".png", ".svg", ".pdf")


def drift(
    model: SavedModel,
    data: Data,
    /,
    *,
    target: str | None = None,
    ignore: Many = (),
    json: Json = False,
    chart: Path | None = None,
    machine: MachineOptions = MachineOptions(),
    reading: ReadingOptions = ReadOptions(),
) -> int:
    """Say how new rows differ from the training rows. The exit status is 1 if they have drifted.

    If the table has the true outcomes, it also says whether the predictions still hold.

    Parameters
    ----------
    data
        The new rows: a file of any length, a folder of Parquet files, or - for standard input.
    target
        With several targets, the only one whose predictions to judge. By default each.
    ignore
        Columns that are expected to change, such as a month's name.
    chart
        Save a chart to this .png, .svg or .pdf file.
    """
    if chart and chart.suffix.lower() not in _CHART_SUFFIXES:
        raise InputError(f"Cannot save a chart as {chart}. End its name in .png, .svg or .pdf.")
    check_outputs([chart], [model, data])
    from nearwise.cli.options import split_names
    from nearwise.cli.queries import open_here, read_queries, tracked

    fitted = open_here(model, machine)
    also = [*(each.name for each in fitted.responses), fitted.schema.roles.get("weight", "")]
    batches = tracked(read_queries(fitted, data, reading, also=also), "Checking")
    ignored = split_names(ignore, fitted.schema.needed)
    report = fitted.drift((batch.frame() for batch in batches), None, target, ignored)
    if chart:
        from nearwise.report.drift_figure import write_chart

        write_chart(report.to_dict(), chart)
        console.tell(f"Saved the chart to {chart}.")
    if json:
        console.say_json(report.to_dict())
    else:
        console.say(*str(report).split("\n"))
    return DRIFTED if report.drifted else 0
