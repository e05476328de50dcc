"""Why a prediction is what it is, and whether to trust it.

- `explanation` is the public face, for the rows that `choosing` picks.
  `sentences` puts one of them in words and `grid` in a short table, with values from `cells`.
- Its three tables come from `neighbors` (whose lines `listing` makes, with each column's `parts`
  of a distance), `checks` and `what_if`.
- The checks are readouts, so that predicting can take them from its own search: `far` asks whether
  the neighbours are comparable, `suspects` whether their outcomes are, and `influence` whether one
  has too much say. `evidence` says how much they amount to.
- Underneath, `votes` itemises the vote, `cutting` takes rows out of it, `trend` restates outcomes
  as an automatic model does, and `routes` takes each query to its fit.

Nothing is imported here, so that `far`, which every prediction from a file uses, loads alone.
"""
