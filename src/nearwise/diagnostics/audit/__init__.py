"""The audit of a training table: which of three different problems does it have, and where?

- Predictor outliers: `isolation` finds the rows, and `columns` the columns that they distort.
- Doubtful outcomes: `labels` and `amounts` compare each outcome with its `neighbors` and with an
  out-of-fold `trend`. `label_noise` tells wrong labels from overlapping classes.
- Rows with too much weight: `influence`, from the same search as the outcomes.

`limits` sets the cut-offs of flags, `rows` gathers the findings by row, `sentences` words them and
`result` holds the findings and their tables.

Each method earns its place. Without the noise model a tenth as many flipped labels are flagged,
and without the trend they rank worse. Without Box-Cox, one gross error in seven is missed. Fixed
limits, or zeros judged as amounts, flag several times as many sound rows.
"""
