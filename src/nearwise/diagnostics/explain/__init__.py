"""Why a prediction is what it is, and whether to trust it.

- `explanation` is the public face, and `sentences` puts one of its rows in words.
- `explainer` holds what is worked out once for each fit, and takes each query to its fit.
- `neighbors` lists the neighbours, with the weights of `shares` and the steps of `adjustments`.
  `bridge` rounds the steps so that they still add up, for `sentences` and for a `sheet`, whose
  `particulars` describe the case.
- `checks` makes the tables of flags and of other rules. `without` and `changes` ask what if.
- The flags are read off the search that predicts. `far` asks whether the neighbours are
  comparable, `evidence` whether their outcomes are trustworthy, and `influence` whether one has
  too much weight. Underneath, `votes` itemises the vote.

Nothing is imported here, so that `far`, which every prediction from a file uses, loads alone.
"""
