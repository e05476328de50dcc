"""From cases to a recipe: everything that is learned from outcomes.

`learning` is the way in. `splitting` divides the cases for validation. `textbook` then chooses k by
a `sweep` that scores every rule with `losses`, and `automatic` learns the distance too.
"""
