"""The only uses of Dask's private names. A change in them costs speed, or is a clear error."""

from typing import Any

import dask
import pyarrow as pa

from nearwise.errors import InputError


def share_partitions(first: Any, second: Any) -> bool:
    """Whether Dask knows that two collections' partitions match. False is safe, but slower."""
    try:
        from dask.dataframe.dask_expr._expr import are_co_aligned

        return are_co_aligned(first.expr, second.expr) is True
    except (ImportError, AttributeError, TypeError):
        return False


def parquet_schema(data: Any) -> pa.Schema:
    """The Arrow schema of the files behind a dataframe that `read_parquet` gave."""
    try:
        if isinstance(schema := data.expr._dataset_info["schema"], pa.Schema):
            return schema
    except (AttributeError, KeyError, TypeError):
        pass
    raise InputError(
        f"This nearwise cannot get a Parquet file's types from Dask {dask.__version__}. Upgrade "
        "nearwise, or install an earlier Dask. In Python, fit on dask.dataframe.read_parquet(...)."
    )
