"""The audit of a training table: which of three different problems does it have, and where?

- Doubtful outcomes: `outcomes` hands each row's `surroundings` to `labels` or `amounts`, which
  also consult a `trend`. `label_noise` tells wrong labels from overlapping classes. Amounts are
  put on one of the `powers`, and compared with their neighbours' `centres`.
- Predictor outliers: `isolation` for rows, and `scales` for the columns that they inflate.
- Too much say: `influence`, from the same search as the outcomes.

`rows` and `columns` gather those findings, `tails` sets the limits of flags, `sentences` words
them, and `result` holds the tables. `review` writes the list on which a user decides what to do,
and `corrections` applies it. The audit itself changes nothing. docs/audit.md is the reference.
"""
