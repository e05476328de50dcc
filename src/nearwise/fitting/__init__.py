"""From a user's table to a `FitSet`.

`table` is the way in. After its `checks`, it gives each column a role (`layout`, `exposure`), reads
the `responses`, and turns `input_rows` into cases. It then has a recipe selected for each response
and each `by_group`. `notices` and `describing` tell the user what was done.
"""
