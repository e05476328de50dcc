"""How good a fitted model is.

`trials` repeats the learning without some rows, so that `evaluation` can predict them honestly;
`new_rows` predicts another table. Both give `Predicted` rows, which `metrics` turns into scores and
`experience` into actual against expected, by way of `ranking`. `scores` is the table of every k.
"""
