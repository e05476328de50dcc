"""What a fit leaves behind, and how it predicts.

`Cases` are the rows that have a response, and `separation` decides which may not vouch for each
other. A `Recipe` is what was learned from them: a space and a rule. A `Model` indexes some cases
under a recipe and predicts. A `Fit` is the record of one response's model, and a `FitSet` holds the
fits of a table, one per response and `by` group, which `file` saves and loads, with `migrations`
for earlier formats. `readout` works out several results from one search, and `nearest` lists
exactly k neighbours.
"""
