"""The automatic models: from cases to a learned space, a rule and a correction.

`learning` runs these steps:

1. `profiles` places each column's knots, and `sample` orders the rows and folds them.
2. On each fold's kept rows, `trend` fits an additive model over the terms of `basis`.
   `outcome_scale` uses such trends to tell whether effects add or multiply, and which extreme
   outcomes a robust loss must keep.
3. On the same rows, `distance` learns the `axes` by descending the `objective`.
4. The held rows, which neither has seen, go to `judging`. There `choosing` picks the rule, and
   `odds` fits the class probabilities.
5. `spaces` builds the final space from the folds' average.
"""

from nearwise.selection.automatic.learning import learn
from nearwise.selection.automatic.spaces import importances

__all__ = ["importances", "learn"]
