"""Fitting and predicting on Dask. This is the only package that imports it.

A table too large for one machine becomes a `partitioned` model: an index on each of its `shards`,
which stay on the workers. For a block of queries, the shards' neighbours are merged, and the `rows`
that they name form a small `BlockModel`, which the ordinary rules, scores and intervals then use.
`excerpts` hands such rows to the ordinary explainer.

`fitting` makes such a model, from the partitions that `reading` types, the `totals` over them and
the keys of validation that `separating` gives them.
`parquet` first reads a command's files as one machine would. `folder` saves and loads the model.
`predicting` answers a Dask dataframe, with such a model or with an ordinary one on every worker.

All work is a Dask graph made by `tasks`, so a lost worker's share is recomputed. Nothing here
starts a cluster: graphs run on the current client, or on Dask's threads if there is none. Only
`internals` uses a private name of Dask's.
"""

from nearwise.errors import InputError

try:
    import dask.dataframe  # noqa: F401
    import distributed  # noqa: F401
except ImportError as error:
    raise InputError(
        f"This needs Dask ({error}). Run pip install 'dask[dataframe,distributed]'."
    ) from None
