"""``nearwise impute``."""

from typing import Annotated, Literal

from cyclopts import Parameter

from nearwise.cli import console
from nearwise.cli.options import Data, DistanceOptions, MachineOptions, Many, Output, ReadingOptions
from nearwise.errors import listed, notify
from nearwise.io.files import check_outputs
from nearwise.io.options import ReadOptions
from nearwise.params import Params

_DIGITS = 14


def impute(
    data: Data,
    /,
    *,
    output: Output = None,
    k: Annotated[int, Parameter(alias=("-k", "--n-neighbors"))] = 5,
    weights: Literal["uniform", "distance"] = "uniform",
    features: Many = (),
    exclude: Many = (),
    categorical: Many = (),
    scale: Literal["standard", "robust", "range", "none"] = "standard",
    n_jobs: Annotated[int | None, Parameter(alias="--jobs")] = None,
    reading: ReadingOptions = ReadOptions(),
) -> None:
    """Fill a table's gaps from the most similar rows, and mark what was filled.

    Each column that had gaps gets another, COLUMN_filled, which is true where a value was put in.

    Parameters
    ----------
    data
        The table, or - for standard input.
    output
        A .csv, .parquet or .xlsx file to write. By default CSV goes to standard output.
    k
        How many rows give each value; 5 by default. A number gets their mean, a category their
        vote, and a date their median.
    weights
        Whether they count the same, as by default, or by 1/distance.
    features
        The columns to compare and to fill. By default all but identifiers.
    exclude
        Columns to leave as they are, such as one that you will predict.
    categorical
        Number columns that are codes for categories, beyond those found.
    scale
        How numbers are scaled for the comparison. Default: standard.
    n_jobs
        Threads. By default, every core that the process is allowed.
    """
    check_outputs([output], [data])
    import polars as pl

    from nearwise.cli.training import read_training, shared_settings
    from nearwise.io import check_destination, unused_name, write_table
    from nearwise.model import as_frame
    from nearwise.unsupervised.filled_tables import TableImputer

    check_destination(output)
    distance = DistanceOptions(
        features=features, exclude=exclude, categorical=categorical, scale=scale
    )
    source = read_training(data, reading, distance)
    given = shared_settings(source.table.columns, distance, MachineOptions(n_jobs=n_jobs), reading)
    params = Params.given("regression", False, given | {"n_neighbors": k, "weights": weights})
    with console.progress("Filling"):
        imputer = TableImputer.of_predictors(
            source.table, as_frame(source.table, source.place), params
        )
        filled, gaps = imputer.fill(source.table)

    table, counts, empty = source.cells, {}, []
    for (name, series), marks in zip(filled.items(), gaps.T, strict=True):
        if marks.all():
            empty.append(name)
        elif marks.any():
            counts[name] = int(marks.sum())
            mark = pl.Series(unused_name(f"{name}_filled", table.columns), marks)
            if series.dtype.is_float():  # A mean of 0.1 and 0.5 is written as 0.3.
                series = series.round_sig_figs(_DIGITS).zip_with(mark, series)
            table = table.with_columns(series, mark)
    if empty:
        notify("empty_column", f"{listed(empty)} cannot be filled: no row has a value.", empty)
    write_table(table, output, source)
    each = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
    console.tell(f"Gaps filled: {each or 'none'}.")
