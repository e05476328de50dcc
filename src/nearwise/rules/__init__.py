"""From neighbourhoods to predictions.

`outcomes` arranges the training rows so that identical ones lie in runs that can be summed at once.
`voters` turns a chunk of neighbourhoods into runs of allowed rows, `weights` gives each its say
for some k, and `summaries`, `robust` and `linear` count the result. `rule` names a choice of these
steps and applies it, and `decisions` turns class probabilities into a class. Because voters are
gathered once for the largest k, every smaller k comes cheaply.
"""
