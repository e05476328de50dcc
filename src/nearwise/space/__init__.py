"""From a user's table to the matrix that is searched.

`Frame` reads the `Column`s of any array or dataframe. Those that `roles` keeps as predictors are
stacked into a `Table` of floats, and later tables are conformed to its `Field`s. A *space*, fitted
on training rows only, then encodes a table's values as coordinates: `scaled` is the textbook
models' space, and `learned`, which is made of `curves`, the automatic models'.
"""
